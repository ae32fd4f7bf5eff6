# TLS hosts are redirected or closed on port 80, and the others are served
#! secret a a.example.com expires=2030-01-10
#! secret wild *.wild.test
#! secret c is missing
---
kind: Ingress
metadata:
  name: web
spec:
  tls:
    - {secretName: a, hosts: [a.example.com]}
    - {secretName: wild, hosts: ["*.wild.test"]}
    - {secretName: c, hosts: [c.example.com]}
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
    - host: b.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
    - host: c.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
    - host: "*.wild.test"
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
# then ssl-redirect is off
---
kind: Ingress
metadata:
  name: web
  annotations:
    octavia/ssl-redirect: "False"
spec:
  tls:
    - {secretName: a, hosts: [a.example.com]}
    - {secretName: c, hosts: [c.example.com]}
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
    - host: c.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
