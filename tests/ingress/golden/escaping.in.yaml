# Paths stay text, and what Octavia cannot express is reported
---
kind: Ingress
metadata:
  name: web
spec:
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: "/a&b'c", pathType: Exact, backend: {to: web}}
          - {path: "/v1.0/(.*)$", pathType: Prefix, backend: {to: web}}
          - {path: "/x+y", pathType: ImplementationSpecific, backend: {to: web}}
          - {path: /a.b, pathType: Exact, backend: {to: web}}
          - {path: "/a b", pathType: Prefix, backend: {to: web}}
          - {path: "/a#b", pathType: Prefix, backend: {to: web}}
          - {path: "/é", pathType: Prefix, backend: {to: web}}
          - {path: relative, pathType: ImplementationSpecific, backend: {to: web}}
          - {path: "/&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&&", pathType: Prefix, backend: {to: web}}
    - host: UPPER.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
    - host: "a.*.example.com"
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
