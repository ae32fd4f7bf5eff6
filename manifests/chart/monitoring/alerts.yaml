# Gauges count only on the leader: a standby's are not kept current.
groups:
  - name: octavia-ingress-controller
    rules:
      - alert: OctaviaIngressNoLeader
        expr: max by (job) (octavia_ingress_leader) == 0 or absent(octavia_ingress_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Octavia Ingress controller is at work, so load balancers follow no changes.
          description: Read the pods' logs, and check that Prometheus scrapes them.

      - alert: OctaviaIngressReconcilesFailing
        expr: sum by (job) (increase(octavia_ingress_reconciles_total{outcome="failed"}[10m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Changes to load balancers keep failing.
          description: Run `kubectl get events -A --field-selector reason=Failed` for the cloud's answers.

      - alert: OctaviaIngressCloudFailing
        expr: |
          sum by (job, service) (rate(octavia_ingress_openstack_requests_total{status=~"none|401|5.."}[10m]))
            / sum by (job, service) (rate(octavia_ingress_openstack_requests_total[10m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Most calls to OpenStack's {{ $labels.service }} service fail.
          description: Run `octavia-ingress-controller check` in the controller's pod.

      - alert: OctaviaIngressLoadBalancerInError
        expr: |
          max by (job) (octavia_ingress_load_balancers{state="error"}
            and on (job, instance) octavia_ingress_leader == 1) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Load balancers in ERROR, which take no changes: {{ $value }}."
          description: Run `octavia-ingress-controller status` to see which.

      - alert: OctaviaIngressLoadBalancerStuck
        expr: |
          max by (job) (octavia_ingress_load_balancers{state="pending"}
            and on (job, instance) octavia_ingress_leader == 1) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Load balancers have been PENDING for half an hour.
          description: Run `octavia-ingress-controller status` to see which. Only the cloud's operator can free one.

      - alert: OctaviaIngressMembersDown
        expr: |
          max by (job) (octavia_ingress_members_down
            and on (job, instance) octavia_ingress_leader == 1) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Members that fail their health check: {{ $value }}."
          description: Run `octavia-ingress-controller status`, then check those Services' pods and the nodes' security groups.

      - alert: OctaviaIngressCertificateExpiring
        expr: |
          min by (job, secret_namespace, secret) (octavia_ingress_certificate_expiry_timestamp_seconds
            and on (job, instance) octavia_ingress_leader == 1) - time() < 14 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The certificate of {{ $labels.secret_namespace }}/{{ $labels.secret }} has under 14 days left.
          description: Renew it in the Secret, and the controller will serve it.
