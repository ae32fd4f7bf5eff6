# Two Ingresses of a group have a certificate each
#! secret a a.example.com
#! secret b b.example.com
---
kind: Ingress
metadata:
  name: a
  annotations:
    octavia/group: "shop"
spec:
  tls:
    - {secretName: a, hosts: [a.example.com]}
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
---
kind: Ingress
metadata:
  name: b
  annotations:
    octavia/group: "shop"
spec:
  tls:
    - {secretName: b, hosts: [b.example.com]}
  rules:
    - host: b.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
# then one loses its Secret and is left out, and its certificate stays
#! secret b is missing
---
kind: Ingress
metadata:
  name: b
  annotations:
    octavia/group: "shop"
    octavia/whitelist-source-range: "192.0.2.0/24"
spec:
  tls:
    - {secretName: b, hosts: [b.example.com]}
  rules:
    - host: b.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
# then it returns, and is served with that certificate
---
kind: Ingress
metadata:
  name: b
  annotations:
    octavia/group: "shop"
spec:
  tls:
    - {secretName: b, hosts: [b.example.com]}
  rules:
    - host: b.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
