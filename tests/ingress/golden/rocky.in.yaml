# Rocky has TLS but no redirect, and needs a common name
#! api 2.2
#! secret a a.example.com
#! secret b b.example.com cn=
---
kind: Ingress
metadata:
  name: web
spec:
  tls:
    - {secretName: a, hosts: [a.example.com]}
    - {secretName: b, hosts: [b.example.com]}
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
    - host: b.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
