# Annotations of ingress-nginx are honoured, ours win, and a canary displaces nobody
#! secret a *.example.com
---
kind: Ingress
metadata:
  name: web
  creationTimestamp: 2029-01-02T00:00:00Z
  annotations:
    octavia/group: "shop"
    octavia/timeout-member-connect: "700"
    nginx/proxy-connect-timeout: "9"
    nginx/proxy-read-timeout: "3600"
    nginx/proxy-send-timeout: "60s"
    nginx/affinity: "cookie"
    nginx/allowlist-source-range: "192.0.2.0/24"
    nginx/ssl-redirect: "false"
    nginx/force-ssl-redirect: "false"
    nginx/rewrite-target: "/"
    nginx/use-regex: "false"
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
  name: canary
  creationTimestamp: 2029-01-01T00:00:00Z
  annotations:
    octavia/group: "shop"
    nginx/canary: "true"
spec:
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: next}}
---
kind: Ingress
metadata:
  name: admin
  creationTimestamp: 2029-01-03T00:00:00Z
  annotations:
    octavia/group: "shop"
    nginx/auth-url: "https://sso.example.com"
    nginx/configuration-snippet: "deny all;"
spec:
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /admin, pathType: Prefix, backend: {to: admin}}
---
kind: Ingress
metadata:
  name: forced
  creationTimestamp: 2029-01-04T00:00:00Z
  annotations:
    octavia/group: "shop"
    nginx/force-ssl-redirect: "true"
    nginx/backend-protocol: "GRPC"
spec:
  rules:
    - host: b.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
