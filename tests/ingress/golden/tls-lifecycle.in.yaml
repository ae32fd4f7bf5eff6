# A plain host
---
kind: Ingress
metadata:
  name: web
spec:
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
# then it and a new host await a certificate
#! secret tls is missing
---
kind: Ingress
metadata:
  name: web
spec:
  tls:
    - {secretName: tls, hosts: [a.example.com, b.example.com]}
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
    - host: b.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
# then Barbican refuses the certificate
#! secret tls a.example.com b.example.com
#! barbican-refuses tls
# then one arrives that lacks the plain host
#! secret tls b.example.com
# then one arrives for both, already expired
#! secret tls a.example.com b.example.com expires=2029-12-01
# then the Secret turns bad
#! secret tls is damaged
# then the Ingress names another Secret that does not exist yet
#! secret next is missing
---
kind: Ingress
metadata:
  name: web
spec:
  tls:
    - {secretName: next, hosts: [a.example.com, b.example.com]}
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
    - host: b.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
# then TLS is removed
---
kind: Ingress
metadata:
  name: web
spec:
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
