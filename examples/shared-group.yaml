# Two Ingresses on one load balancer and one address. Each can be edited or deleted on its own.
# http://shop.sample.com/api goes to the pods labelled `app: api`, and the rest to `app: storefront`.
apiVersion: v1
kind: Service
metadata:
  name: storefront
spec:
  type: NodePort
  selector:
    app: storefront
  ports:
    - name: http
      port: 80
      targetPort: 8080
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: storefront
  annotations:
    octavia.ingress.kubernetes.io/group: shop
spec:
  ingressClassName: openstack
  rules:
    - host: shop.sample.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: storefront
                port:
                  number: 80
---
apiVersion: v1
kind: Service
metadata:
  name: api
spec:
  type: NodePort
  selector:
    app: api
  ports:
    - name: http
      port: 80
      targetPort: 8080
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: api
  annotations:
    octavia.ingress.kubernetes.io/group: shop
spec:
  ingressClassName: openstack
  rules:
    - host: shop.sample.com
      http:
        paths:
          - path: /api
            pathType: Prefix
            backend:
              service:
                name: api
                port:
                  number: 80
