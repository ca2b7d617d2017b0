//! Pods: a few replicas each of many workloads, and many of a few.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::{
    BEAT, Draft, ELEMENT, Generator, LABEL, VERSION,
    text::{below, hex, image, join, leaves, manager, members, owned_list, owned_map, pick, rng_for, skewed, word},
};
use crate::testing::encode::{suffix, timestamp, uuid};

const CONDITIONS: [&str; 5] = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"];
const TOLERATIONS: &str = r#"{"key":"node.kubernetes.io/not-ready","operator":"Exists","effect":"NoExecute","tolerationSeconds":300},{"key":"node.kubernetes.io/unreachable","operator":"Exists","effect":"NoExecute","tolerationSeconds":300}"#;
const TOKEN_SOURCES: &str = r#"{"serviceAccountToken":{"expirationSeconds":3607,"path":"token"}},{"configMap":{"name":"kube-root-ca.crt","items":[{"key":"ca.crt","path":"ca.crt"}]}},{"downwardAPI":{"items":[{"path":"namespace","fieldRef":{"apiVersion":"v1","fieldPath":"metadata.namespace"}}]}}"#;

pub(super) struct Pods {
    pub seed: u64,
    pub workloads: usize,
}

struct Container {
    spec: String,
    status: String,
    fields: String,
}

fn setting(app: &mut Rng) -> String {
    match app.u8(..5) {
        0 => app.u16(..).to_string(),
        1 => format!("https://{}-{}.{}.svc:{}", word(app), word(app), word(app), app.u16(1024..10_000)),
        2 => format!("/etc/{}/{}.yaml", word(app), word(app)),
        3 => hex(app, 24),
        _ => pick(app, &["true", "false", "info", "30s"]).to_owned(),
    }
}

/// `app` decides what replicas share, and `rng` what they do not.
fn container(name: &str, token: &str, started: u64, app: &mut Rng, rng: &mut Rng) -> Container {
    let (digest, tag) = image(app);
    let args = join((0..app.u8(1..7)).map(|_| format!(r#""--{}-{}={}""#, word(app), word(app), setting(app))));
    let variable = |app: &mut Rng| (format!("{}_{}", word(app), word(app)).to_uppercase(), setting(app));
    let env: BTreeMap<_, _> = (0..app.u8(1..9)).map(|_| variable(app)).collect();
    let (port, config) = (app.u16(1024..10_000), format!("/etc/{}", word(app)));
    let (probe, owned_probe) = if app.bool() {
        let probe = format!(
            r#""readinessProbe":{{"httpGet":{{"path":"/{}","port":{port},"scheme":"HTTP"}},"timeoutSeconds":{},"periodSeconds":{},"successThreshold":1,"failureThreshold":3}},"#,
            pick(app, &["ready", "healthz", "status"]),
            app.u8(1..6),
            app.u8(5..31),
        );
        (probe, "readinessProbe ")
    } else {
        Default::default()
    };
    let spec = format!(
        r#"{{"name":"{name}","image":"{tag}","args":[{args}],"ports":[{{"containerPort":{port},"protocol":"TCP"}}],"env":[{}],"resources":{{"requests":{{"cpu":"{}m","memory":"{}Mi"}}}},"volumeMounts":[{{"name":"config","mountPath":"{config}"}},{{"name":"{token}","readOnly":true,"mountPath":"/var/run/secrets/kubernetes.io/serviceaccount"}}],{probe}"terminationMessagePath":"/dev/termination-log","terminationMessagePolicy":"File","imagePullPolicy":"IfNotPresent"}}"#,
        join(env.iter().map(|(name, value)| format!(r#"{{"name":"{name}","value":"{value}"}}"#))),
        app.u16(1..40) * 10,
        app.u16(1..32) * 16,
    );
    let status = format!(
        r#"{{"name":"{name}","state":{{"running":{{"startedAt":"{}"}}}},"lastState":{{}},"ready":true,"restartCount":{},"image":"{tag}","imageID":"{digest}","containerID":"containerd://{}","started":true}}"#,
        timestamp(started + rng.u64(..9)),
        skewed(rng, 4),
        hex(rng, 64),
    );
    let fields = format!(
        r#""k:{{\"name\":\"{name}\"}}":{{".":{{}},"f:args":{{}},"f:env":{{".":{{}},{}}},{},"f:volumeMounts":{{".":{{}},{}}}}}"#,
        owned_list("name", env.keys().map(String::as_str), "name value"),
        leaves(&format!(
            "image imagePullPolicy name ports {owned_probe}resources terminationMessagePath terminationMessagePolicy"
        )),
        owned_list("mountPath", [&*config], "mountPath name"),
    );
    Container { spec, status, fields }
}

impl Generator for Pods {
    fn object(&self, index: usize, rng: &mut Rng, created: u64, _now: u64) -> Draft {
        let own = &mut rng_for(self.seed, 6, index);
        let app = &mut rng_for(self.seed, 7, skewed(own, self.workloads));
        let (namespace, app_name) = (format!("team-{}", word(app)), format!("{}-{}", word(app), word(app)));
        let (hash, owner_uid) = (suffix(app, 10), uuid(app));
        let owner = format!("{app_name}-{hash}");
        let name = format!("{owner}-{}{index:x}", suffix(own, 3));
        let token = format!("kube-api-access-{}", suffix(rng, 5));
        let host = below(rng, self.workloads / 8 + 3);
        let (high, low) = ((host >> 8) & 255, host & 255);
        let (host_ip, pod_ip) =
            (format!("10.16.{high}.{low}"), format!("100.{}.{low}.{}", 64 + high % 64, rng.u8(2..255)));

        let labels = [
            ("app.kubernetes.io/name", app_name.clone()),
            ("app.kubernetes.io/version", format!("{}.{}.{}", app.u8(..9), app.u8(..30), app.u8(..9))),
            ("pod-template-hash", hash),
            ("tier", pick(app, &["frontend", "backend", "batch"]).to_owned()),
        ];
        let mac = format!("02:42:{:02x}:{:02x}:{:02x}:{:02x}", rng.u8(..), rng.u8(..), rng.u8(..), rng.u8(..));
        let annotations = [
            ("delivery.example.com/config-checksum", hex(app, 64)),
            (
                "network.example.com/allocation",
                format!("pools/{namespace}/leases/{}/sandboxes/{}", uuid(rng), hex(rng, 64)),
            ),
            (
                "network.example.com/attachment",
                format!(
                    r#"{{\"device\":\"eth0\",\"addresses\":[\"{pod_ip}/24\"],\"mac\":\"{mac}\",\"primary\":true}}"#
                ),
            ),
        ];
        let names = &["app", "exporter", "proxy"][..1 + skewed(app, 3)];
        let containers: Vec<_> = names.iter().map(|name| container(name, &token, created + 4, app, rng)).collect();
        let all = |part: fn(&Container) -> &String| join(containers.iter().map(|container| part(container).clone()));

        let (born, ready) = (timestamp(created), format!("{BEAT}{}", timestamp(created + rng.u64(13..60))));
        let sandboxed = timestamp(created + rng.u64(1..4));
        let conditions = join(CONDITIONS.iter().zip([&sandboxed, &born, &ready, &ready, &born]).map(|(kind, time)| {
            format!(r#"{{"type":"{kind}","status":"True","lastProbeTime":null,"lastTransitionTime":"{time}"}}"#)
        }));
        let controller_fields = format!(
            r#""f:metadata":{{"f:annotations":{},"f:generateName":{{}},"f:labels":{},"f:ownerReferences":{{".":{{}},"k:{{\"uid\":\"{owner_uid}\"}}":{{}}}}}},"f:spec":{{"f:containers":{{{}}},{}}}"#,
            owned_map(&annotations[..1]),
            owned_map(&labels),
            all(|container| &container.fields),
            leaves(
                "dnsPolicy enableServiceLinks restartPolicy schedulerName securityContext serviceAccountName volumes"
            ),
        );
        let status_fields = format!(
            r#""f:status":{{"f:conditions":{{{}}},{},"f:podIPs":{{".":{{}},{}}},"f:startTime":{{}}}}"#,
            owned_list("type", CONDITIONS[..4].iter().copied(), "lastProbeTime lastTransitionTime status type"),
            leaves("containerStatuses hostIP hostIPs phase podIP"),
            owned_list("ip", [&*pod_ip], "ip"),
        );
        let metadata = format!(
            r#""name":"{name}","generateName":"{owner}-","namespace":"{namespace}","uid":"{}","resourceVersion":"{VERSION}","creationTimestamp":"{born}","labels":{{{}{LABEL}}},"annotations":{{{}}},"ownerReferences":[{{"apiVersion":"apps/v1","kind":"ReplicaSet","name":"{owner}","uid":"{owner_uid}","controller":true,"blockOwnerDeletion":true}}],"managedFields":[{},{}]"#,
            uuid(rng),
            members(&labels),
            members(&annotations),
            manager("kube-controller-manager", &born, &controller_fields),
            manager("kubelet", &ready, &status_fields),
        );
        let spec = format!(
            r#""volumes":[{{"name":"config","configMap":{{"name":"{app_name}-{}","defaultMode":420}}}},{{"name":"{token}","projected":{{"sources":[{TOKEN_SOURCES}],"defaultMode":420}}}}],"containers":[{}],"restartPolicy":"Always","terminationGracePeriodSeconds":{},"dnsPolicy":"ClusterFirst","serviceAccountName":"{app_name}","serviceAccount":"{app_name}","nodeName":"host-10-16-{high}-{low}.eu-inland-2.nodes.internal","securityContext":{{"runAsUser":{},"runAsNonRoot":true}},"schedulerName":"default-scheduler","tolerations":[{TOLERATIONS}],"priority":0,"enableServiceLinks":true,"preemptionPolicy":"PreemptLowerPriority""#,
            suffix(app, 10),
            all(|container| &container.spec),
            pick(app, &["10", "30", "30", "120"]),
            app.u16(1000..),
        );
        let status = format!(
            r#""phase":"Running","conditions":[{conditions}{ELEMENT}],"hostIP":"{host_ip}","hostIPs":[{{"ip":"{host_ip}"}}],"podIP":"{pod_ip}","podIPs":[{{"ip":"{pod_ip}"}}],"startTime":"{born}","containerStatuses":[{}],"qosClass":"Burstable""#,
            all(|container| &container.status),
        );
        let marked_json = format!(
            r#"{{"kind":"Pod","apiVersion":"v1","metadata":{{{metadata}}},"spec":{{{spec}}},"status":{{{status}}}}}"#
        );
        Draft { namespace: Some(namespace), name, marked_json }
    }

    fn element(&self, rng: &mut Rng, now: u64) -> String {
        format!(
            r#"{{"type":"balancer.example.com/{}","status":"True","lastProbeTime":null,"lastTransitionTime":"{}"}}"#,
            word(rng),
            timestamp(now),
        )
    }
}
