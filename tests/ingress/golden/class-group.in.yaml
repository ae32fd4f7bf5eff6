# A class's group spans namespaces
#! secret blue/tls a.example.com
---
kind: IngressClass
metadata:
  name: openstack
  annotations:
    octavia/group: "edge"
    octavia/internal: "false"
    octavia/timeout-client-data: "1000"
spec: {controller: octavia.ingress.kubernetes.io/controller}
---
kind: Ingress
metadata:
  name: web
  namespace: blue
  creationTimestamp: 2029-01-05T00:00:00Z
spec:
  tls:
    - {secretName: tls, hosts: [a.example.com]}
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
    - host: "*.blue.test"
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
# then an older Ingress takes nothing by rule, wildcard, certificate or setting
#! secret red/san a.example.com
#! secret red/cn red.test cn=x.blue.test
---
kind: Ingress
metadata:
  name: web
  namespace: red
  creationTimestamp: 2029-01-01T00:00:00Z
  annotations:
    octavia/timeout-client-data: "2000"
spec:
  defaultBackend: {to: web}
  tls:
    - {secretName: san, hosts: [red.test, a.example.com]}
    - {secretName: cn}
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /login, pathType: Prefix, backend: {to: web}}
    - host: "*.example.com"
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
    - host: x.blue.test
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
    - http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
    - host: red.test
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
# then the host is given up
#! delete blue/web
---
kind: Ingress
metadata:
  name: web
  namespace: red
  creationTimestamp: 2029-01-01T00:00:00Z
spec:
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
