# A typo closes the routes while no list is in force
---
kind: Ingress
metadata:
  name: web
  annotations:
    octavia/whitelist-source-range: "192.0.2.0/24;x"
spec:
  defaultBackend: {to: fallback}
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
# then it is put right
---
kind: Ingress
metadata:
  name: web
  annotations:
    octavia/whitelist-source-range: "192.0.2.0/24"
spec:
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
# then its name is misspelt
---
kind: Ingress
metadata:
  name: web
  annotations:
    octavia/whitelist-source-ranges: "10.0.0.0/8"
spec:
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
# then it is empty
---
kind: Ingress
metadata:
  name: web
  annotations:
    octavia/whitelist-source-range: ""
spec:
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
# then it is of the wrong family
---
kind: Ingress
metadata:
  name: web
  annotations:
    octavia/whitelist-source-range: "2001:db8::/32"
spec:
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
