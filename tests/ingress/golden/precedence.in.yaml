# Exact hosts, wildcards, no host; then the longest path, then the strictest type
---
kind: Ingress
metadata:
  name: web
spec:
  defaultBackend: {to: fallback}
  rules:
    - http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: any}}
          - {path: /static, pathType: ImplementationSpecific, backend: {to: any}}
    - host: "*.example.com"
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: wild}}
    - host: b.example.com
      http:
        paths:
          - {path: "", pathType: ImplementationSpecific, backend: {to: web}}
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
          - {path: /foo, pathType: ImplementationSpecific, backend: {to: loose}}
          - {path: /foo/, pathType: Prefix, backend: {to: prefix}}
          - {path: /foo, pathType: Exact, backend: {to: exact}}
          - {path: /foo/bar, pathType: Prefix, backend: {service: {name: web, port: {name: http}}}}
    - host: c.example.com
