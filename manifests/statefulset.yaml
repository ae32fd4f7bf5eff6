# Rendered from the chart by manifests/render.
apiVersion: v1
kind: Service
metadata:
  name: octavia-ingress-controller
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: octavia-ingress-controller
    app.kubernetes.io/instance: "octavia-ingress-controller"
    app.kubernetes.io/component: controller
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: octavia-ingress-controller
    app.kubernetes.io/instance: "octavia-ingress-controller"
    app.kubernetes.io/component: controller
  ports:
    - {name: http, port: 10254, targetPort: http, protocol: TCP}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: octavia-ingress-controller
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: octavia-ingress-controller
    app.kubernetes.io/instance: "octavia-ingress-controller"
    app.kubernetes.io/component: controller
spec:
  replicas: 1
  serviceName: octavia-ingress-controller
  # With OrderedReady, a pod that a bad config stopped would block the rollout of the fix.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: octavia-ingress-controller
      app.kubernetes.io/instance: "octavia-ingress-controller"
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: octavia-ingress-controller
        app.kubernetes.io/instance: "octavia-ingress-controller"
        app.kubernetes.io/component: controller
      annotations:
        kubectl.kubernetes.io/default-container: controller
    spec:
      serviceAccountName: octavia-ingress-controller
      containers:
        - name: controller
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
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
          args:
            - --log-format=text
            - --debug=false
          env:
            # Not a flag, so that commands run with `kubectl exec` find the file too.
            - name: OCTAVIA_INGRESS_CONFIG
              value: /etc/octavia-ingress/config/config.yaml
          ports:
            - name: http
              containerPort: 10254
              protocol: TCP  # server-side apply on Kubernetes 1.18 does not default it
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          # Whole folders, because a subPath mount never sees a change.
          volumeMounts:
            - {name: config, mountPath: /etc/octavia-ingress/config, readOnly: true}
            - {name: credentials, mountPath: /etc/octavia-ingress/credentials, readOnly: true}
      volumes:
        - name: config
          configMap:
            name: octavia-ingress-controller-config
        - name: credentials
          secret:
            secretName: octavia-ingress-controller-credentials
            defaultMode: 288  # 0440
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
      tolerations:
      - key: CriticalAddonsOnly
        operator: Exists
      - effect: NoSchedule
        key: node-role.kubernetes.io/control-plane
        operator: Exists
      - effect: NoSchedule
        key: node-role.kubernetes.io/master
        operator: Exists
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
                    app.kubernetes.io/component: controller
