# Two namespaces share a wildcard, and a third asks for a name under it
#! secret blue/tls *.example.com
#! secret green/tls copies blue/tls
#! secret red/tls mail.example.com
---
kind: IngressClass
metadata:
  name: public
  annotations:
    octavia/group: "all"
    octavia/internal: "false"
spec: {controller: octavia/controller}
---
kind: Ingress
metadata:
  name: web
  namespace: blue
  creationTimestamp: 2029-01-01T00:00:00Z
spec:
  tls:
    - {hosts: [a.example.com], secretName: tls}
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
---
kind: Ingress
metadata:
  name: web
  namespace: green
  creationTimestamp: 2029-01-02T00:00:00Z
spec:
  tls:
    - {hosts: [b.example.com], secretName: tls}
  rules:
    - host: b.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
---
kind: Ingress
metadata:
  name: web
  namespace: red
  creationTimestamp: 2029-01-03T00:00:00Z
spec:
  tls:
    - {hosts: [red.test], secretName: tls}
  rules:
    - host: red.test
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
# then one drops its tls, and the other keeps the certificate
---
kind: Ingress
metadata:
  name: web
  namespace: blue
  creationTimestamp: 2029-01-01T00:00:00Z
spec:
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
