# Two hosts on both ports
#! secret a a.example.com
#! secret b b.example.com
---
kind: Ingress
metadata:
  name: web
  creationTimestamp: 2029-01-01T00:00:00Z
  annotations:
    octavia/ssl-redirect: "false"
spec:
  tls:
    - {hosts: [a.example.com], secretName: a}
    - {hosts: [b.example.com], secretName: b}
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
    - host: b.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
# then one names a Secret that does not exist yet, and keeps its certificate
#! secret next is missing
---
kind: Ingress
metadata:
  name: web
  creationTimestamp: 2029-01-01T00:00:00Z
  annotations:
    octavia/ssl-redirect: "false"
spec:
  tls:
    - {hosts: [a.example.com], secretName: a}
    - {hosts: [b.example.com], secretName: next}
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
    - host: b.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
