# Pike exposes no TLS host, and names the version for what it lacks
#! api 2.0
#! secret a a.example.com
---
kind: Ingress
metadata:
  name: web
  annotations:
    octavia/timeout-client-data: "1000"
    octavia/flavor-id: "f1a7"
spec:
  tls:
    - {secretName: a, hosts: [a.example.com]}
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
    - host: b.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
# then an allow-list closes the routes
---
kind: Ingress
metadata:
  name: web
  annotations:
    octavia/whitelist-source-range: "192.0.2.0/24"
    octavia/backend-protocol: "HTTPS"
spec:
  rules:
    - host: b.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
# then one that admits everyone opens them
---
kind: Ingress
metadata:
  name: web
  annotations:
    octavia/whitelist-source-range: "0.0.0.0/0"
spec:
  rules:
    - host: b.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
