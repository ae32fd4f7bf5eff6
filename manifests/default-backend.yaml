# Rendered from the chart by manifests/render.
apiVersion: v1
kind: Service
metadata:
  name: octavia-default-backend
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: octavia-ingress-controller
    app.kubernetes.io/instance: "octavia-ingress-controller"
    app.kubernetes.io/component: default-backend
spec:
  type: NodePort
  selector:
    app.kubernetes.io/name: octavia-ingress-controller
    app.kubernetes.io/instance: "octavia-ingress-controller"
    app.kubernetes.io/component: default-backend
  ports:
    - {name: http, port: 80, targetPort: http, protocol: TCP}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: octavia-default-backend
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: octavia-ingress-controller
    app.kubernetes.io/instance: "octavia-ingress-controller"
    app.kubernetes.io/component: default-backend
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: octavia-ingress-controller
      app.kubernetes.io/instance: "octavia-ingress-controller"
      app.kubernetes.io/component: default-backend
  template:
    metadata:
      labels:
        app.kubernetes.io/name: octavia-ingress-controller
        app.kubernetes.io/instance: "octavia-ingress-controller"
        app.kubernetes.io/component: default-backend
    spec:
      # Anyone's requests reach this pod, so it holds no credentials.
      automountServiceAccountToken: false
      containers:
        - name: default-backend
          image: "octavia-ingress-controller:0.1.0"
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
          args: [default-backend]
          ports:
            - name: http
              containerPort: 8080
              protocol: TCP  # server-side apply on Kubernetes 1.18 does not default it
          resources:
            requests:
              cpu: 5m
              memory: 16Mi
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: octavia-ingress-controller
                    app.kubernetes.io/instance: "octavia-ingress-controller"
                    app.kubernetes.io/component: default-backend
