# A solver is served on port 80, decides nothing and widens nothing
#! secret tls is missing
---
kind: IngressClass
metadata:
  name: openstack
  annotations:
    octavia/health-check: "http"
spec: {controller: octavia.ingress.kubernetes.io/controller}
---
kind: Ingress
metadata:
  name: web
  creationTimestamp: 2029-01-02T00:00:00Z
  annotations:
    octavia/internal: "false"
    octavia/whitelist-source-range: "192.0.2.0/24"
spec:
  tls:
    - {secretName: tls, hosts: [a.example.com]}
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
---
kind: Ingress
metadata:
  name: xsolver
  creationTimestamp: 2029-01-01T00:00:00Z
  labels: {acme.cert-manager.io/http01-solver: "true"}
  annotations:
    nginx/whitelist-source-range: "0.0.0.0/0,::/0"
spec:
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /.well-known/acme-challenge/token, pathType: ImplementationSpecific, backend: {to: solver}}
# then the certificate is issued, and renewed in place
#! secret tls a.example.com
#! delete xsolver
---
kind: Ingress
metadata:
  name: web
  creationTimestamp: 2029-01-02T00:00:00Z
  annotations:
    octavia/internal: "false"
    octavia/whitelist-source-range: "192.0.2.0/24"
spec:
  tls:
    - {secretName: tls, hosts: [a.example.com]}
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /.well-known/acme-challenge/token, pathType: Exact, backend: {to: cm-acme-http-solver-x}}
          - {path: /, pathType: Prefix, backend: {to: web}}
# then the label alone exempts nothing
---
kind: Ingress
metadata:
  name: xsolver
  creationTimestamp: 2029-01-03T00:00:00Z
  labels: {acme.cert-manager.io/http01-solver: "true"}
  annotations:
    nginx/whitelist-source-range: "0.0.0.0/0,::/0"
spec:
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /app, pathType: Prefix, backend: {to: solver}}
