# A route that cannot be served keeps its place
#! default-backend kube-system/not-found
---
apiVersion: v1
kind: Service
metadata: {name: inner}
spec: {ports: [{port: 80}]}
---
apiVersion: v1
kind: Service
metadata: {name: outer}
spec: {type: ExternalName}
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
          - {path: /missing, pathType: Prefix, backend: {to: missing}}
          - {path: /inner, pathType: Prefix, backend: {to: inner}}
          - {path: /outer, pathType: Prefix, backend: {to: outer}}
          - {path: /port, pathType: Prefix, backend: {service: {name: web, port: {number: 81}}}}
          - {path: /bucket, pathType: Prefix, backend: {resource: {kind: Bucket, name: assets}}}
          - {path: /missing/, pathType: Prefix, backend: {to: web}}
    - host: b.example.com
