# The least that the chart needs. The plain manifests are rendered with these values.
config:
  cluster-name: my-cluster
  openstack:
    auth-url: http://iaas-ctrl:5000/v3
    region: RegionOne
  resolver:
    hosts:
      iaas-ctrl: 192.168.1.1
  octavia:
    subnet-id: YOUR-SUBNET-ID
credentials:
  values:
    username: YOUR-USERNAME
    password: YOUR-PASSWORD
    project-id: YOUR-PROJECT-ID
    user-domain-name: Default
