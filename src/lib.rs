//! A Kubernetes Ingress controller for OpenStack Octavia.
