# Only nodes with ready endpoints get local traffic
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {type: NodePort, externalTrafficPolicy: Local, selector: {app: web}, ports: [{name: http, port: 80, targetPort: 8080, nodePort: 30080}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: web}
ports: [{name: http, port: 8080}]
endpoints:
  - {addresses: ["172.16.0.1"], nodeName: node-1}
  - {addresses: ["fd00::1"], nodeName: node-1}
  - {addresses: ["172.16.0.2"], nodeName: node-2, conditions: {ready: true, terminating: true}}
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
# then there are none
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: web}
ports: [{name: http, port: 8080}]
endpoints: []
