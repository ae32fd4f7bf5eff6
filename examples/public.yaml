# Serves http://www.example.com on a floating IP, from the pods labelled `app: site`.
# The controller's config needs `octavia.floating-network-id`.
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
    octavia.ingress.kubernetes.io/internal: "false"
    # The address outlives the Ingress, and comes back with it, so DNS stays right.
    octavia.ingress.kubernetes.io/keep-floatingip: "true"
    # To use an address that the project already holds:
    # octavia.ingress.kubernetes.io/floatingip: 203.0.113.10
    # To admit only some clients:
    # octavia.ingress.kubernetes.io/whitelist-source-range: 198.51.100.0/24, 192.0.2.7
spec:
  ingressClassName: openstack
  rules:
    - host: www.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: site
                port:
                  name: http
