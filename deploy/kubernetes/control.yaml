# The Secret `control` holds NARROWS_DATABASE and NARROWS_SEAL_KEY.
apiVersion: v1
kind: Service
metadata: { name: control }
spec:
  selector: { narrows: control }
  ports: [{ name: peer, port: 8421 }]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: control }
spec:
  serviceName: control
  replicas: 2
  podManagementPolicy: Parallel
  selector: { matchLabels: { narrows: control } }
  volumeClaimTemplates:
    - metadata: { name: state }
      spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 1Gi } } }
  template:
    metadata: { labels: { narrows: control } }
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
            - --role=control
            - --peer-listen=0.0.0.0:8421
          envFrom: [{ configMapRef: { name: premises } }, { secretRef: { name: control } }]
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
      volumes:
        - { name: tmp, emptyDir: {} }
