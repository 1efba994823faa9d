# The Secret `broker` holds NARROWS_DATABASE, NARROWS_SEAL_KEY and NARROWS_INVITATION.
# Where a vendor runs control, change --peer, and name its address in network.yaml.
apiVersion: v1
kind: Service
metadata: { name: broker }
spec:
  selector: { narrows: broker }
  ports: [{ name: https, port: 8420 }, { name: peer, port: 8421 }]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: broker }
spec:
  serviceName: broker
  replicas: 2
  podManagementPolicy: Parallel
  selector: { matchLabels: { narrows: broker } }
  volumeClaimTemplates:
    - metadata: { name: state }
      spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 1Gi } } }
  template:
    metadata: { labels: { narrows: broker } }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: narrows
          image: narrows
          args:
            - serve
            - --role=broker
            - --peer=https://control:8421
            - --peer-listen=0.0.0.0:8421
            - --listen=0.0.0.0:8420
            - --url=https://broker.example.com
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
          envFrom: [{ configMapRef: { name: premises } }, { secretRef: { name: broker } }]
          env: [{ name: NARROWS_CUSTOMER_KEY_FILE, value: /customer/key }]
          readinessProbe:
            httpGet: { path: /readyz, port: 8421, scheme: HTTPS }
          resources: { requests: { cpu: 500m, memory: 256Mi }, limits: { memory: 1Gi } }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: state, mountPath: /state }
            - { name: tmp, mountPath: /tmp }
            - { name: tls, mountPath: /tls, readOnly: true }
            - { name: customer, mountPath: /customer, readOnly: true }
            - { name: config, mountPath: /config, readOnly: true }
      volumes:
        - { name: tmp, emptyDir: {} }
        - { name: tls, secret: { secretName: broker-tls } }
        - { name: customer, secret: { secretName: customer } }
        - { name: config, configMap: { name: config } }
