# Serves https://shop.example.com from the pods labelled `app: shop`, and redirects port 80 to it.
# It needs a Secret, from cert-manager or from:
#   kubectl create secret tls shop-tls --cert=fullchain.pem --key=key.pem
# A change to the Secret renews the certificate.
apiVersion: v1
kind: Service
metadata:
  name: shop
spec:
  type: NodePort
  selector:
    app: shop
  ports:
    - name: http
      port: 80
      targetPort: 8080
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: shop
spec:
  ingressClassName: openstack
  tls:
    - hosts: [shop.example.com]
      secretName: shop-tls
  rules:
    - host: shop.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: shop
                port:
                  name: http
