# Every annotation is set
#! secret a a.example.com
---
kind: Ingress
metadata:
  name: web
  annotations:
    octavia/internal: "false"
    octavia/floatingip: "203.0.113.7"
    octavia/keep-floatingip: "1"
    octavia/timeout-client-data: "1000"
    octavia/timeout-member-data: "2000"
    octavia/timeout-member-connect: "3000"
    octavia/timeout-tcp-inspect: "0"
    octavia/hsts-max-age: "600"
    octavia/tls-versions: "TLSv1.3, TLSv1.2"
    octavia/flavor-id: "f1a7"
    octavia/replace-on-error: "t"
    octavia/lb-algorithm: "LEAST_CONNECTIONS"
    octavia/session-affinity: "app-cookie:SID"
    octavia/backend-protocol: "HTTPS"
    octavia/health-check-path: "/healthz"
    octavia/whitelist-source-range: "192.0.2.9/24, 198.51.100.1,2001:db8::/32"
spec:
  tls:
    - {secretName: a, hosts: [a.example.com]}
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
# then typos change nothing that is in force
---
kind: Ingress
metadata:
  name: web
  annotations:
    octavia/internal: "no"
    octavia/keep-floatingip: "yes"
    octavia/timeout-client-data: "1s"
    octavia/tls-versions: "SSLv3"
    octavia/lb-algorithm: "random"
    octavia/health-check-path: "/a b"
    octavia/whitelist-source-range: "192.0.2.0/33"
    octavia/target-type: "pods"
    octavia/ssl-redirct: "false"
    octavia/forwarded-headers: "false"
    octavia/flavor-id: "other"
spec:
  tls:
    - {secretName: a, hosts: [a.example.com]}
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
# then they are removed
---
kind: Ingress
metadata:
  name: web
  annotations:
    octavia/floatingip: "203.0.113.7"
    octavia/health-check: "off"
spec:
  tls:
    - {secretName: a, hosts: [a.example.com]}
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {to: web}}
