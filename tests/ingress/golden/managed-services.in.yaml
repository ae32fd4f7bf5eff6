# A ClusterIP Service gets a managed Service, if it has a selector
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {selector: {app: web}, ports: [{name: http, port: 80, targetPort: 8080}]}
---
apiVersion: v1
kind: Service
metadata: {name: manual}
spec: {ports: [{port: 80}]}
---
kind: Ingress
metadata:
  name: web
  annotations:
    octavia/target-type: "managed-node-port"
spec:
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
          - {path: /manual, pathType: Prefix, backend: {to: manual}}
          - {path: /direct, pathType: Prefix, backend: {to: direct}}
# then the managed Service has its node port
---
apiVersion: v1
kind: Service
metadata: {name: web-octavia-7e9b3e61, labels: {octavia/twin-for: "7e9b3e610c40cb92de34"}}
spec: {type: NodePort, selector: {app: web}, ports: [{name: http, port: 80, targetPort: 8080, nodePort: 31000}]}
# then another Service has its name
---
apiVersion: v1
kind: Service
metadata: {name: web-octavia-7e9b3e61}
spec: {type: NodePort, selector: {app: web}, ports: [{name: http, port: 80, targetPort: 8080, nodePort: 31000}]}
