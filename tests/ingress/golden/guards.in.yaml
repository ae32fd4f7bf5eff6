# Authentication on one path closes its other spellings on the open route, and no other host
---
kind: Ingress
metadata:
  name: web
  creationTimestamp: 2029-01-01T00:00:00Z
  annotations:
    octavia/group: "shop"
spec:
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: "/", pathType: Prefix, backend: {to: app}}
          - {path: "/static", pathType: Prefix, backend: {to: files}}
---
kind: Ingress
metadata:
  name: store
  creationTimestamp: 2029-01-01T00:00:00Z
  annotations:
    octavia/group: "shop"
spec:
  rules:
    - host: b.example.com
      http:
        paths:
          - {path: "/", pathType: Prefix, backend: {to: app}}
---
kind: Ingress
metadata:
  name: admin
  creationTimestamp: 2029-01-02T00:00:00Z
  annotations:
    octavia/group: "shop"
    nginx/auth-type: "basic"
spec:
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: "/admin", pathType: Prefix, backend: {to: app}}
# then an allow-list without the nginx prefix takes its place
---
kind: Ingress
metadata:
  name: admin
  creationTimestamp: 2029-01-02T00:00:00Z
  annotations:
    octavia/group: "shop"
    ingress.kubernetes.io/whitelist-source-range: "192.0.2.0/24"
spec:
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: "/admin", pathType: Prefix, backend: {to: app}}
# then the guarded path is a pattern
---
kind: Ingress
metadata:
  name: admin
  creationTimestamp: 2029-01-02T00:00:00Z
  annotations:
    octavia/group: "shop"
    nginx/auth-type: "basic"
    nginx/use-regex: "true"
spec:
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: "/admin(/|$)(.*)", pathType: ImplementationSpecific, backend: {to: app}}
# then a pattern that is only rewritten does not fall through either
---
kind: Ingress
metadata:
  name: admin
  creationTimestamp: 2029-01-02T00:00:00Z
  annotations:
    octavia/group: "shop"
    nginx/rewrite-target: "/$2"
spec:
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: "/admin(/|$)(.*)", pathType: ImplementationSpecific, backend: {to: admin}}
# then client certificates close the whole host
---
kind: Ingress
metadata:
  name: admin
  creationTimestamp: 2029-01-02T00:00:00Z
  annotations:
    octavia/group: "shop"
    nginx/auth-tls-secret: "default/ca"
spec:
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: "/admin", pathType: Prefix, backend: {to: admin}}
