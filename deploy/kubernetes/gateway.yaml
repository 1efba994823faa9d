# The Secret `gateway` holds NARROWS_INVITATION. A gateway's volume holds its log.
apiVersion: v1
kind: Service
metadata: { name: gateway }
spec:
  selector: { narrows: gateway }
  ports: [{ name: https, port: 8420 }]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: gateway }
spec:
  serviceName: gateway
  replicas: 2
  podManagementPolicy: Parallel
  selector: { matchLabels: { narrows: gateway } }
  volumeClaimTemplates:
    - metadata: { name: state }
      spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 5Gi } } }
  template:
    metadata: { labels: { narrows: gateway } }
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
            - --role=gateway
            - --peer=https://broker:8421
            - --listen=0.0.0.0:8420
            - --url=https://gateway.example.com
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
          envFrom: [{ configMapRef: { name: premises } }, { secretRef: { name: gateway } }]
          env: [{ name: NARROWS_CUSTOMER_KEY_FILE, value: /customer/key }]
          readinessProbe:
            httpGet:
              path: /readyz
              port: 8420
              scheme: HTTPS
              httpHeaders: [{ name: Host, value: gateway.example.com }]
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
      volumes:
        - { name: tmp, emptyDir: {} }
        - { name: tls, secret: { secretName: gateway-tls } }
        - { name: customer, secret: { secretName: customer } }
