# Serves http://api.sample.com/ping from a NodePort Service.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ping
spec:
  replicas: 2
  selector:
    matchLabels:
      app: ping
  template:
    metadata:
      labels:
        app: ping
    spec:
      containers:
        - name: ping
          image: traefik/whoami:v1.11
          args: [--port=8080]
---
apiVersion: v1
kind: Service
metadata:
  name: ping
spec:
  type: NodePort
  selector:
    app: ping
  ports:
    - name: http
      port: 80
      targetPort: 8080
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: ping
spec:
  ingressClassName: openstack
  rules:
    - host: api.sample.com
      http:
        paths:
          - path: /ping
            pathType: Prefix
            backend:
              service:
                name: ping
                port:
                  number: 80
