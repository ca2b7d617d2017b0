//! Custom resources like those of an infrastructure provider, applied from Git. Keys are sorted at every level.

use fastrand::Rng;

use super::{
    BEAT, Draft, ELEMENT, Generator, LABEL, VERSION,
    text::{hex, join, leaves, members, owned_list, owned_map, pick, rng_for, word},
};
use crate::testing::encode::{timestamp, uuid};

const TYPE: &str = r#""apiVersion":"messaging.example.com/v1","kind":"Queue""#;
const FINALIZER: &str = "messaging.example.com/delete-remote-queue";

pub(super) struct Queues {
    pub seed: u64,
}

fn manager(name: &str, time: &str, fields: &str) -> String {
    let subresource = if fields.starts_with(r#""f:status""#) { r#""subresource":"status","# } else { "" };
    format!(
        r#"{{"apiVersion":"messaging.example.com/v1","fieldsType":"FieldsV1","fieldsV1":{{{fields}}},"manager":"{name}","operation":"Update",{subresource}"time":"{time}"}}"#
    )
}

fn condition(kind: &str, reason: &str, time: &str) -> String {
    format!(r#"{{"lastTransitionTime":"{time}","reason":"{reason}","status":"True","type":"{kind}"}}"#)
}

impl Generator for Queues {
    fn object(&self, index: usize, rng: &mut Rng, created: u64, _now: u64) -> Draft {
        let own = &mut rng_for(self.seed, 5, index);
        let (team, stage) = (word(own), pick(own, &["live", "live", "staging", "trial"]));
        let exchange = format!("{team}-{}-v{}", word(own), own.u8(1..4));
        let name = format!("{exchange}-{}{index:x}", hex(own, 4));
        let account = format!("acme-{stage}");
        let settings = format!(
            r#""account":"{account}","backoff":{{"first":"{}s","longest":"{}s"}},"deadLetter":{{"afterAttempts":{},"exchange":"{exchange}-undelivered"}},"exchange":"{exchange}","filter":"headers.origin = '{}.{}'","leaseSeconds":{},"retention":{{"maxAge":"{}h"}},"tags":{{"owner":"{team}","stage":"{stage}"}}"#,
            pick(own, &["1", "5", "10"]),
            pick(own, &["60", "300", "900"]),
            own.u8(3..12),
            word(own),
            word(own),
            pick(own, &["10", "30", "45", "120"]),
            pick(own, &["24", "72", "168"]),
        );
        let owned_settings = r#""f:account":{},"f:backoff":{".":{},"f:first":{},"f:longest":{}},"f:deadLetter":{".":{},"f:afterAttempts":{},"f:exchange":{}},"f:exchange":{},"f:filter":{},"f:leaseSeconds":{},"f:retention":{".":{},"f:maxAge":{}},"f:tags":{".":{},"f:owner":{},"f:stage":{}}"#;
        let labels = [("app.kubernetes.io/part-of", team.to_owned())];
        let source = ("delivery.example.com/source", format!("{team}:messaging.example.com/Queue:{stage}/{name}"));
        let applied = format!(
            r#"{{{TYPE},"metadata":{{"annotations":{{{}}},"labels":{{{}}},"name":"{name}"}},"spec":{{"credentialsRef":{{"name":"{account}"}},"settings":{{{settings}}}}}}}"#,
            members(std::slice::from_ref(&source)),
            members(&labels),
        );
        let (asked, made) = (timestamp(created + rng.u64(1..5)), timestamp(created + rng.u64(5..20)));
        let annotations = [
            source,
            ("kubectl.kubernetes.io/last-applied-configuration", applied.replace('"', "\\\"") + "\\n"),
            ("messaging.example.com/remote-created", made.clone()),
            ("messaging.example.com/remote-id", hex(rng, 24)),
            ("messaging.example.com/remote-name", name.clone()),
            ("messaging.example.com/remote-requested", asked.clone()),
        ];

        let (born, checked) = (timestamp(created), format!("{BEAT}{}", timestamp(created + rng.u64(20..3600))));
        let applier_fields = format!(
            r#""f:metadata":{{"f:annotations":{},"f:labels":{}}},"f:spec":{{".":{{}},"f:allowedActions":{{}},"f:credentialsRef":{{".":{{}},"f:name":{{}}}},"f:onDelete":{{}},"f:settings":{{".":{{}},{owned_settings}}}}}"#,
            owned_map(&annotations[..2]),
            owned_map(&labels),
        );
        let operator_fields = format!(
            r#""f:metadata":{{"f:annotations":{{{}}},"f:finalizers":{{".":{{}},"v:\"{FINALIZER}\"":{{}}}}}}"#,
            join(annotations[2..].iter().map(|(name, _)| leaves(name))),
        );
        let status_fields = format!(
            r#""f:status":{{".":{{}},"f:conditions":{{".":{{}},{}}},"f:observed":{{".":{{}},{owned_settings},{}}}}}"#,
            owned_list("type", ["Provisioned", "Ready", "Reconciled"], "lastTransitionTime reason status type"),
            leaves("transactional unordered uri"),
        );
        let metadata = format!(
            r#""annotations":{{{}}},"creationTimestamp":"{born}","finalizers":["{FINALIZER}"],"generation":{},"labels":{{{}{LABEL}}},"managedFields":[{},{},{}],"name":"{name}","resourceVersion":"{VERSION}","uid":"{}""#,
            members(&annotations),
            rng.u8(1..4),
            members(&labels),
            manager("delivery-controller", &born, &applier_fields),
            manager("queue-operator", &made, &operator_fields),
            manager("queue-operator", &checked, &status_fields),
            uuid(rng),
        );
        let spec = format!(
            r#""allowedActions":["Observe","Create","Update","Delete"],"credentialsRef":{{"name":"{account}"}},"onDelete":"{}","settings":{{{settings}}}"#,
            pick(own, &["Remove", "Remove", "Keep"]),
        );
        let status = format!(
            r#""conditions":[{},{},{}{ELEMENT}],"observed":{{{settings},"transactional":{},"unordered":{},"uri":"accounts/{account}/exchanges/{exchange}/queues/{name}"}}"#,
            condition("Provisioned", "RemoteCreated", &made),
            condition("Ready", "AcceptingMessages", &timestamp(created + rng.u64(20..60))),
            condition("Reconciled", "MatchesSpec", &checked),
            own.bool(),
            own.bool(),
        );
        let marked_json = format!(r#"{{{TYPE},"metadata":{{{metadata}}},"spec":{{{spec}}},"status":{{{status}}}}}"#);
        Draft { namespace: None, name, marked_json }
    }

    fn element(&self, rng: &mut Rng, now: u64) -> String {
        condition("Backlogged", pick(rng, &["ConsumersSlow", "ConsumersAbsent", "BurstOfMessages"]), &timestamp(now))
    }
}
