apiVersion: v2
name: octavia-ingress-controller
description: A Kubernetes Ingress controller for OpenStack Octavia load balancers
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.18.0-0"
keywords: [ingress, openstack, octavia]
