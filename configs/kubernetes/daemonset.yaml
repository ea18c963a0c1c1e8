# docs/install.md tells how to make the image, and what of this is tested.
apiVersion: v1
kind: ConfigMap
metadata:
  name: kafka-enforcer
data:
  config.yaml: |
    interface: eth0
    capacity: 10 Gbit/s
    mode: observe
    listeners: [9092]
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kafka-enforcer
spec:
  selector:
    matchLabels: { app: kafka-enforcer }
  template:
    metadata:
      labels: { app: kafka-enforcer }
    spec:
      nodeSelector: { kafka-enforcer: enabled }
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      containers:
        - name: kafka-enforcer
          image: kafka-enforcer:0.1.0
          # With --keep-on-exit, a new pod takes over from the old.
          command: [/kafka-enforcer, run, --keep-on-exit]
          readinessProbe:
            exec: { command: [/kafka-enforcer, status] }
          resources:
            # The kernel's maps count towards the pod's memory.
            requests: { cpu: 50m, memory: 256Mi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            # The default profile forbids writes below /sys/fs/bpf.
            appArmorProfile: { type: Unconfined }
            capabilities:
              drop: [ALL]
              # The agent of a broker that is not root also needs CHOWN.
              add: [NET_ADMIN, BPF, PERFMON]
          volumeMounts:
            - { name: config, mountPath: /etc/kafka-enforcer }
            - { name: pins, mountPath: /sys/fs/bpf }
            - { name: state, mountPath: /run/kafka-enforcer }
      volumes:
        - { name: config, configMap: { name: kafka-enforcer } }
        - { name: pins, hostPath: { path: /sys/fs/bpf, type: Directory } }
        - { name: state, hostPath: { path: /run/kafka-enforcer, type: DirectoryOrCreate } }
