rule_files: [alerts.yaml]
tests:
  - name: a healthy leader raises nothing, whatever a standby last saw
    interval: 1m
    input_series:
      - {series: 'octavia_ingress_leader{job="j", instance="a"}', values: 1+0x60}
      - {series: 'octavia_ingress_leader{job="j", instance="b"}', values: 0+0x60}
      - {series: 'octavia_ingress_members_down{job="j", instance="a"}', values: 0+0x60}
      - {series: 'octavia_ingress_members_down{job="j", instance="b"}', values: 3+0x60}
      - {series: 'octavia_ingress_load_balancers{job="j", instance="b", state="error"}', values: 1+0x60}
      # One failure that passed, one call in ten unanswered, and a certificate with 30 days left.
      - {series: 'octavia_ingress_reconciles_total{job="j", outcome="failed"}', values: 0+0x20 1+0x40}
      - {series: 'octavia_ingress_openstack_requests_total{job="j", status="200"}', values: 0+9x60}
      - {series: 'octavia_ingress_openstack_requests_total{job="j", status="none"}', values: 0+1x60}
      - {series: 'octavia_ingress_certificate_expiry_timestamp_seconds{job="j", instance="a"}', values: 2592000+0x60}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'octavia_ingress_leader{job="idle", instance="z"}', values: 0+0x60}
      - {series: 'octavia_ingress_leader{job="j", instance="a"}', values: 1+0x60}
      - {series: 'octavia_ingress_members_down{job="j", instance="a"}', values: 3+0x60}
      - {series: 'octavia_ingress_load_balancers{job="j", instance="a", state="error"}', values: 1+0x60}
      - {series: 'octavia_ingress_load_balancers{job="j", instance="a", state="pending"}', values: 1+0x60}
      - {series: 'octavia_ingress_reconciles_total{job="j", outcome="failed"}', values: 0+1x60}
      - {series: 'octavia_ingress_openstack_requests_total{job="j", service="network", status="none"}', values: 0+1x60}
      - {series: 'octavia_ingress_certificate_expiry_timestamp_seconds{job="j", instance="a"}', values: 86400+0x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="OctaviaIngressNoLeader"}', value: 1}
          - {labels: '{alertname="OctaviaIngressReconcilesFailing"}', value: 1}
          - {labels: '{alertname="OctaviaIngressCloudFailing"}', value: 1}
          - {labels: '{alertname="OctaviaIngressLoadBalancerInError"}', value: 1}
          - {labels: '{alertname="OctaviaIngressLoadBalancerStuck"}', value: 1}
          - {labels: '{alertname="OctaviaIngressMembersDown"}', value: 1}
          - {labels: '{alertname="OctaviaIngressCertificateExpiring"}', value: 1}

  - name: a controller that vanishes is missed
    interval: 1m
    input_series:
      - {series: 'octavia_ingress_leader{job="j", instance="a"}', values: 1+0x5 stale}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="OctaviaIngressNoLeader"}', value: 1}

  - name: an expiring certificate is named by its Secret
    interval: 1m
    input_series:
      - {series: 'octavia_ingress_leader{job="j", instance="a"}', values: 1+0x20}
      - series: 'octavia_ingress_certificate_expiry_timestamp_seconds{job="j", instance="a", secret_namespace="shop", secret="tls"}'
        values: 86400+0x20
    alert_rule_test:
      - alertname: OctaviaIngressCertificateExpiring
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: j, secret_namespace: shop, secret: tls, severity: warning}
            exp_annotations:
              summary: The certificate of shop/tls has under 14 days left.
              description: Renew it in the Secret, and the controller will serve it.
