# Ready pods of the load balancer's family are members
---
kind: IngressClass
metadata:
  name: openstack
  annotations:
    octavia/target-type: "pod"
spec: {controller: octavia.ingress.kubernetes.io/controller}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {selector: {app: web}, ports: [{name: http, port: 80, targetPort: 8080}]}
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
# then the endpoints cannot be read
#! endpoints-forbidden web
# then there are none
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: web}
ports: [{name: http, port: 8080}]
endpoints: []
