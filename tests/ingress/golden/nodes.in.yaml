# A node's address is the one in the VIP's subnet, else of its family, else its first
---
apiVersion: v1
kind: Node
metadata: {name: a}
status:
  conditions: [{type: Ready, status: "True"}]
  addresses: [{type: InternalIP, address: "192.168.0.1"}, {type: InternalIP, address: "10.0.0.1"}]
---
apiVersion: v1
kind: Node
metadata: {name: b}
status:
  conditions: [{type: Ready, status: "True"}]
  addresses: [{type: InternalIP, address: "fd00::2"}, {type: InternalIP, address: "192.168.0.2"}]
---
apiVersion: v1
kind: Node
metadata: {name: c}
status:
  conditions: [{type: Ready, status: "True"}]
  addresses: [{type: InternalIP, address: "fd00::3"}]
---
apiVersion: v1
kind: Node
metadata: {name: d}
status:
  conditions: [{type: Ready, status: "False"}]
  addresses: [{type: InternalIP, address: "10.0.0.4"}]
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
# then a member subnet is set
#! member-subnet 192.168.0.0/24
# then no node qualifies, and a Service is added
---
apiVersion: v1
kind: Node
metadata: {name: a}
status:
  conditions: [{type: Ready, status: "Unknown"}]
  addresses: [{type: InternalIP, address: "192.168.0.1"}]
---
apiVersion: v1
kind: Node
metadata: {name: b}
spec: {unschedulable: true}
status:
  conditions: [{type: Ready, status: "True"}]
  addresses: [{type: InternalIP, address: "192.168.0.2"}]
---
apiVersion: v1
kind: Node
metadata: {name: m, labels: {node-role.kubernetes.io/master: ""}}
status:
  conditions: [{type: Ready, status: "True"}]
  addresses: [{type: InternalIP, address: "192.168.0.9"}]
---
apiVersion: v1
kind: Node
metadata: {name: z}
status:
  conditions: [{type: Ready, status: "True"}]
  addresses: []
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
    - host: b.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: new}}
# then all nodes are gone
#! no-nodes
