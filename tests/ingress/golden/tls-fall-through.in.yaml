# No TLS host reaches a wildcard, a rule without host or the default backend in plain text
#! secret a a.example.com b.example.com
---
kind: Ingress
metadata:
  name: web
spec:
  defaultBackend: {to: fallback}
  tls:
    - {secretName: a, hosts: [a.example.com, b.example.com]}
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
    - host: "*.example.com"
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: wild}}
    - http:
        paths:
          - {path: /any, pathType: Prefix, backend: {to: any}}
# then the entry lists no hosts, and so is for all
---
kind: Ingress
metadata:
  name: web
spec:
  defaultBackend: {to: fallback}
  tls:
    - {secretName: a}
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
    - http:
        paths:
          - {path: /any, pathType: Prefix, backend: {to: any}}
