# Serves http://hello.sample.com from a Deployment and a ClusterIP Service, as most charts make them.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello
spec:
  replicas: 2
  selector:
    matchLabels:
      app: hello
  template:
    metadata:
      labels:
        app: hello
    spec:
      containers:
        - name: hello
          image: traefik/whoami:v1.11
          args: [--port=8080]
          ports:
            - name: web
              containerPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: hello
spec:
  selector:
    app: hello
  ports:
    - name: http
      port: 80
      targetPort: web
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: hello
  annotations:
    # On the IngressClass, this holds for every Ingress, and charts need no change at all.
    octavia.ingress.kubernetes.io/target-type: managed-node-port
spec:
  ingressClassName: openstack
  rules:
    - host: hello.sample.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: hello
                port:
                  name: http
