# Two members share an allow-list
---
kind: Ingress
metadata:
  name: old
  creationTimestamp: 2029-01-01T00:00:00Z
  annotations:
    octavia/group: "shop"
    octavia/whitelist-source-range: "192.0.2.0/24"
spec:
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
---
kind: Ingress
metadata:
  name: new
  creationTimestamp: 2029-01-02T00:00:00Z
  annotations:
    octavia/group: "shop"
    octavia/whitelist-source-range: "192.0.2.0/24"
spec:
  rules:
    - host: b.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
# then one makes a typo and the other opens up, so the list in force stays
---
kind: Ingress
metadata:
  name: old
  creationTimestamp: 2029-01-01T00:00:00Z
  annotations:
    octavia/group: "shop"
spec:
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
---
kind: Ingress
metadata:
  name: new
  creationTimestamp: 2029-01-02T00:00:00Z
  annotations:
    octavia/group: "shop"
    octavia/whitelist-source-range: "oops"
spec:
  rules:
    - host: b.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
