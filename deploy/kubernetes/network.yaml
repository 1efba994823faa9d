# Nothing passes but what is named here. Label your own pods, in this namespace:
#   narrows: agent                    reaches only the gateway, and the broker for its credential
#   narrows: server                   is reached by gateways, and by brokers for `apply` and records
#   narrows: proxy                    your ingress controller
#   narrows: control-db, broker-db    PostgreSQL
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: only-dns }
spec:
  podSelector: { matchExpressions: [{ key: narrows, operator: NotIn, values: [proxy] }] }
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: kube-system } }
          podSelector: { matchLabels: { k8s-app: kube-dns } }
      ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: agent }
spec:
  podSelector: { matchLabels: { narrows: agent } }
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - podSelector: { matchLabels: { narrows: gateway } }
        - podSelector: { matchLabels: { narrows: broker } }
      ports: [{ port: 8420 }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: gateway }
spec:
  podSelector: { matchLabels: { narrows: gateway } }
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: { matchLabels: { narrows: agent } }
        - podSelector: { matchLabels: { narrows: proxy } }
      ports: [{ port: 8420 }]
  egress:
    - to:
        - podSelector: { matchLabels: { narrows: broker } }
      ports: [{ port: 8421 }]
    - to:
        - podSelector: { matchLabels: { narrows: server } }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: broker }
spec:
  podSelector: { matchLabels: { narrows: broker } }
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: { matchLabels: { narrows: gateway } }
      ports: [{ port: 8421 }]
    - from:
        - podSelector: { matchLabels: { narrows: agent } }
        - podSelector: { matchLabels: { narrows: server } }
        - podSelector: { matchLabels: { narrows: proxy } }
      ports: [{ port: 8420 }]
  egress:
    - to:
        - podSelector: { matchLabels: { narrows: control } }
      ports: [{ port: 8421 }]
    - to:
        - podSelector: { matchLabels: { narrows: broker-db } }
      ports: [{ port: 5432 }]
    - to:
        - podSelector: { matchLabels: { narrows: server } }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: control }
spec:
  podSelector: { matchLabels: { narrows: control } }
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: { matchLabels: { narrows: broker } }
      ports: [{ port: 8421 }]
  egress:
    - to:
        - podSelector: { matchLabels: { narrows: control-db } }
      ports: [{ port: 5432 }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: server }
spec:
  podSelector: { matchLabels: { narrows: server } }
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: { matchLabels: { narrows: gateway } }
        - podSelector: { matchLabels: { narrows: broker } }
  egress:
    - to:
        - podSelector: { matchLabels: { narrows: broker } }
      ports: [{ port: 8420 }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: broker-db }
spec:
  podSelector: { matchLabels: { narrows: broker-db } }
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: { matchLabels: { narrows: broker } }
      ports: [{ port: 5432 }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: control-db }
spec:
  podSelector: { matchLabels: { narrows: control-db } }
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: { matchLabels: { narrows: control } }
      ports: [{ port: 5432 }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: public-https }
spec:
  podSelector: { matchExpressions: [{ key: narrows, operator: In, values: [gateway, broker] }] }
  policyTypes: [Egress]
  egress:
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
      ports: [{ port: 443 }]
