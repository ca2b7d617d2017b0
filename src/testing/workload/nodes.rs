//! Nodes: pools of like machines, each with its own identifiers, times and images.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::{
    BEAT, Draft, ELEMENT, Generator, LABEL, OTHER_BEAT, VERSION,
    text::{below, hex, image, join, leaves, manager, members, owned_list, owned_map, pick, rng_for, skewed, word},
};
use crate::testing::encode::{timestamp, uuid};

const POOLS: usize = 12;
const IMAGES: usize = 1000;
const CONDITION_LEAVES: &str = "lastHeartbeatTime lastTransitionTime message reason status type";

/// Type, reason and message.
const KUBELET_CONDITIONS: [[&str; 3]; 4] = [
    ["MemoryPressure", "KubeletHasSufficientMemory", "kubelet has sufficient memory available"],
    ["DiskPressure", "KubeletHasNoDiskPressure", "kubelet has no disk pressure"],
    ["PIDPressure", "KubeletHasSufficientPID", "kubelet has sufficient PID available"],
    ["Ready", "KubeletReady", "kubelet is posting ready status"],
];
const AGENT_CONDITIONS: [[&str; 3]; 10] = [
    ["ClockDrifting", "ClockInStep", "clock agrees with its time source"],
    ["ConntrackExhausted", "ConntrackHasRoom", "connection table has free entries"],
    ["DiskErrorsRising", "DiskCountersSteady", "no new disk errors were counted"],
    ["FirmwareOutdated", "FirmwareCurrent", "firmware matches the fleet baseline"],
    ["HostMaintenanceDue", "NothingPlanned", "the provider plans no maintenance"],
    ["InodesRunningOut", "InodesAvailable", "every filesystem has free inodes"],
    ["LinkFlapping", "LinksStable", "network links have stayed up"],
    ["MemoryErrorsCorrected", "MemoryClean", "no corrected memory errors were logged"],
    ["ResolverUnreachable", "ResolverAnswers", "name lookups succeed"],
    ["RuntimeUnresponsive", "RuntimeAnswers", "the runtime answers health checks"],
];

pub(super) struct Nodes {
    seed: u64,
    /// Largest first, as a kubelet reports them.
    images: Vec<String>,
    /// The positions in `images`, most popular first.
    popularity: Vec<usize>,
}

impl Nodes {
    pub fn new(seed: u64) -> Self {
        let rng = &mut rng_for(seed, 1, 0);
        let images = (0..IMAGES as u64).rev().map(|rank| image_entry(rng, rank * 900_000)).collect();
        let mut popularity: Vec<_> = (0..IMAGES).collect();
        popularity.sort_by_cached_key(|_| rng.u64(..));
        Self { seed, images, popularity }
    }
}

fn image_entry(rng: &mut Rng, least_size: u64) -> String {
    let (digest, tag) = image(rng);
    format!(r#"{{"names":["{digest}","{tag}"],"sizeBytes":{}}}"#, least_size + rng.u64(300_000..1_200_000))
}

fn conditions(table: &[[&str; 3]], beat: &str, created: u64, rng: &mut Rng) -> String {
    let (early, late) = (timestamp(created + rng.u64(..3)), timestamp(created + rng.u64(10..90)));
    join(table.iter().map(|[kind, reason, message]| {
        let (status, since) = if *kind == "Ready" { ("True", &late) } else { ("False", &early) };
        format!(
            r#"{{"type":"{kind}","status":"{status}","lastHeartbeatTime":"{beat}","lastTransitionTime":"{since}","reason":"{reason}","message":"{message}"}}"#
        )
    }))
}

impl Generator for Nodes {
    fn object(&self, index: usize, rng: &mut Rng, created: u64, now: u64) -> Draft {
        let pool_number = below(&mut rng_for(self.seed, 2, index), POOLS);
        let pool = &mut rng_for(self.seed, 3, pool_number);
        let on_cirrus = pool_number.is_multiple_of(2);
        let (pool_name, pool_id) = (format!("{}{pool_number}", word(pool)), pool.u32(10_000_000..100_000_000));
        let region = if on_cirrus { "northharbor" } else { "eu-inland-2" };
        let zone = format!("{region}-{}", pick(rng, &["a", "b", "c"]));
        let (high, middle, low) = (16 + (index >> 16), (index >> 8) & 255, index & 255);
        let address = format!("10.{high}.{middle}.{low}");
        let (name, provider_id) = if on_cirrus {
            let (account, group) = (uuid(pool), format!("fleet_{}_{}_{region}", word(pool), word(pool)));
            let path = format!("accounts/{account}/groups/{group}/compute/scalingGroups/{pool_name}-{pool_id}");
            (format!("cirrus-{pool_name}-{pool_id}-vm{index:06x}"), format!("cirrus:///{path}/machines/{index}"))
        } else {
            let name = format!("host-10-{high}-{middle}-{low}.{region}.nodes.internal");
            (name, format!("stratus:///{zone}/m-{}", hex(rng, 17)))
        };
        let cores = 4_u64 << pool.u8(..5);
        let machine = format!("{}{}.{cores}core", pick(pool, &["general", "compute", "memory"]), pool.u8(3..8));
        let arch = pick(pool, &["amd64", "amd64", "arm64"]);

        let mut labels = vec![
            ("beta.kubernetes.io/arch", arch.to_owned()),
            ("beta.kubernetes.io/instance-type", machine.clone()),
            ("beta.kubernetes.io/os", "linux".to_owned()),
            ("failure-domain.beta.kubernetes.io/region", region.to_owned()),
            ("failure-domain.beta.kubernetes.io/zone", zone.clone()),
            ("fleet.example.com/pool", pool_name.clone()),
            ("fleet.example.com/pricing", pick(pool, &["reserved", "on-demand", "spot"]).to_owned()),
            ("fleet.example.com/template", hex(pool, 32)),
            ("kubernetes.io/arch", arch.to_owned()),
            ("kubernetes.io/hostname", name.clone()),
            ("kubernetes.io/os", "linux".to_owned()),
            ("node.kubernetes.io/instance-type", machine),
            ("topology.kubernetes.io/region", region.to_owned()),
            ("topology.kubernetes.io/zone", zone.clone()),
        ];
        if on_cirrus {
            labels.extend([
                ("cirrus.example.net/boot-image", format!("fleet-linux-{}-2025.{}", word(pool), pool.u8(1..13))),
                ("cirrus.example.net/cluster", format!("{}-{}-{region}", word(pool), word(pool))),
                ("cirrus.example.net/identity", uuid(pool)),
                ("cirrus.example.net/network-profile", uuid(pool)),
                ("cirrus.example.net/scaling-group", format!("{pool_name}-{pool_id}")),
                ("cirrus.example.net/storage-tier", pick(pool, &["standard", "fast", "local"]).to_owned()),
                ("topology.block.cirrus.example.net/zone", zone),
            ]);
        } else {
            labels.push(("stratus.example.org/rack", format!("rack-{}", rng.u8(..60))));
        }
        labels.sort();
        let disk_id = if on_cirrus { &name } else { provider_id.rsplit('/').next().unwrap_or(&name) };
        let annotations = [
            (
                "csi.volume.kubernetes.io/nodeid",
                format!(r#"{{\"block.csi.example.com\":\"{disk_id}\",\"share.csi.example.com\":\"{disk_id}\"}}"#),
            ),
            ("fleet.example.com/host-key", format!("sha256:{}", hex(rng, 64))),
            ("fleet.example.com/machine", format!("fleet-system/{pool_name}-{}", uuid(rng))),
            ("node.alpha.kubernetes.io/ttl", "30".to_owned()),
            ("volumes.kubernetes.io/controller-managed-attach-detach", "true".to_owned()),
        ];

        // Like machines report slightly different amounts of memory.
        let (memory, disk, pods) =
            (cores * 4_020_000 + rng.u64(..6) * 4, pool.u64(50..500) * 1_031_017, pool.u8(30..250));
        let resources = |cpu: String, disk: String, memory: u64| {
            [
                ("cpu", cpu),
                ("ephemeral-storage", disk),
                ("hugepages-1Gi", "0".to_owned()),
                ("hugepages-2Mi", "0".to_owned()),
                ("memory", format!("{memory}Ki")),
                ("pods", pods.to_string()),
            ]
        };
        let capacity = resources(cores.to_string(), format!("{disk}Ki"), memory);
        let allocatable = resources(format!("{}m", cores * 990 - 70), (disk * 921).to_string(), memory - 786_432);

        let agent_conditions = &AGENT_CONDITIONS[..if on_cirrus { 10 } else { 7 }];
        let mut last_beat = |mark| format!("{mark}{}", timestamp(created.max(now - rng.u64(..300))));
        let (beat, agent_beat) = (last_beat(BEAT), last_beat(OTHER_BEAT));
        let conditions = join([
            conditions(&KUBELET_CONDITIONS, &beat, created, rng),
            conditions(agent_conditions, &agent_beat, created + 40, rng),
        ]);
        let mut addresses = vec![
            ("InternalIP", address),
            ("ExternalIP", format!("198.{}.{}.{}", rng.u8(18..20), rng.u8(..), rng.u8(1..255))),
            ("Hostname", name.clone()),
        ];
        if !on_cirrus {
            addresses.push(("InternalDNS", name.clone()));
        }
        let kubelet = format!("v1.{}.{}", pool.u8(31..35), pool.u8(..9));
        let info = [
            ("machineID", hex(rng, 32)),
            ("systemUUID", uuid(rng)),
            ("bootID", uuid(rng)),
            ("kernelVersion", format!("6.{}.{}-fleet", pool.u8(1..13), pool.u8(..90))),
            ("osImage", format!("Fleet Linux {}.{}", pool.u8(3..6), pool.u8(..12))),
            ("containerRuntimeVersion", format!("containerd://2.{}.{}", pool.u8(..2), pool.u8(..8))),
            ("kubeletVersion", kubelet.clone()),
            ("kubeProxyVersion", kubelet),
            ("operatingSystem", "linux".to_owned()),
            ("architecture", arch.to_owned()),
        ];
        let (mut chosen, wanted) = (BTreeSet::new(), 20 + below(rng, 31));
        while chosen.len() < wanted {
            chosen.insert(self.popularity[skewed(rng, IMAGES)]);
        }
        let images = chosen.iter().map(|&image| &*self.images[image]).collect::<Vec<_>>().join(",");

        let cidr = format!("100.{}.{low}.0/24", 64 + middle % 64);
        let owned_conditions = |table: &[[&str; 3]]| owned_list("type", table.iter().map(|c| c[0]), CONDITION_LEAVES);
        let mut info_names = info.each_ref().map(|(name, _)| *name);
        info_names.sort_unstable();
        let controller_fields = format!(
            r#""f:metadata":{{"f:annotations":{{"f:node.alpha.kubernetes.io/ttl":{{}}}}}},"f:spec":{{"f:podCIDR":{{}},"f:podCIDRs":{{".":{{}},"v:\"{cidr}\"":{{}}}}}}"#
        );
        let kubelet_fields = format!(
            r#""f:metadata":{{"f:annotations":{},"f:labels":{}}},"f:spec":{{"f:providerID":{{}}}}"#,
            owned_map(&annotations),
            owned_map(&labels),
        );
        let status_fields = format!(
            r#""f:status":{{"f:addresses":{{".":{{}},{}}},"f:allocatable":{amounts},"f:capacity":{amounts},"f:conditions":{{{}}},"f:daemonEndpoints":{{"f:kubeletEndpoint":{{"f:Port":{{}}}}}},"f:images":{{}},"f:nodeInfo":{{{}}}}}"#,
            owned_list("type", addresses.iter().map(|(kind, _)| *kind), "address type"),
            owned_conditions(&KUBELET_CONDITIONS),
            leaves(&info_names.join(" ")),
            amounts = owned_map(&capacity),
        );
        let agent_fields = format!(r#""f:status":{{"f:conditions":{{{}}}}}"#, owned_conditions(agent_conditions));
        let born = timestamp(created);
        let managers = join([
            manager("kubelet", &born, &kubelet_fields),
            manager("kube-controller-manager", &timestamp(created + rng.u64(..5)), &controller_fields),
            manager("host-health-agent", &agent_beat, &agent_fields),
            manager("kubelet", &beat, &status_fields),
        ]);

        let metadata = format!(
            r#""name":"{name}","uid":"{}","resourceVersion":"{VERSION}","creationTimestamp":"{born}","labels":{{{}{LABEL}}},"annotations":{{{}}},"managedFields":[{managers}]"#,
            uuid(rng),
            members(&labels),
            members(&annotations),
        );
        let status = format!(
            r#""capacity":{{{}}},"allocatable":{{{}}},"conditions":[{conditions}],"addresses":[{}],"daemonEndpoints":{{"kubeletEndpoint":{{"Port":10250}}}},"nodeInfo":{{{}}},"images":[{images}{ELEMENT}]"#,
            members(&capacity),
            members(&allocatable),
            join(addresses.iter().map(|(kind, address)| format!(r#"{{"type":"{kind}","address":"{address}"}}"#))),
            members(&info),
        );
        let marked_json = format!(
            r#"{{"kind":"Node","apiVersion":"v1","metadata":{{{metadata}}},"spec":{{"podCIDR":"{cidr}","podCIDRs":["{cidr}"],"providerID":"{provider_id}"}},"status":{{{status}}}}}"#
        );
        Draft { namespace: None, name, marked_json }
    }

    fn element(&self, rng: &mut Rng, _now: u64) -> String {
        image_entry(&mut rng_for(self.seed, 4, below(rng, 100)), 0)
    }
}
