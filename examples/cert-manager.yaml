# Serves https://www.sample.com from the pods labelled `app: site`, with a certificate from Let's Encrypt.
# It needs cert-manager. Put in your own host, and point its DNS record at the Ingress's address.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: letsencrypt
spec:
  acme:
    # For certificates that browsers trust: https://acme-v02.api.letsencrypt.org/directory
    server: https://acme-staging-v02.api.letsencrypt.org/directory
    privateKeySecretRef:
      name: letsencrypt-account
    solvers:
      - http01:
          ingress:
            ingressClassName: openstack
---
apiVersion: v1
kind: Service
metadata:
  name: site
spec:
  type: NodePort
  selector:
    app: site
  ports:
    - name: http
      port: 80
      targetPort: 8080
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: site
  annotations:
    cert-manager.io/issuer: letsencrypt
    # Let's Encrypt has to reach the address.
    octavia.ingress.kubernetes.io/internal: "false"
spec:
  ingressClassName: openstack
  tls:
    - hosts:
        - www.sample.com
      secretName: site-tls
  rules:
    - host: www.sample.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: site
                port:
                  number: 80
