# An IPv6 load balancer takes IPv6 members and networks
#! vip-subnet fd00::/64
---
apiVersion: v1
kind: Node
metadata: {name: a}
status:
  conditions: [{type: Ready, status: "True"}]
  addresses: [{type: InternalIP, address: "10.0.0.1"}, {type: InternalIP, address: "fd00::1"}]
---
kind: Ingress
metadata:
  name: web
  annotations:
    octavia/whitelist-source-range: "192.0.2.0/24,2001:db8::1"
spec:
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
