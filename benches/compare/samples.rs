//! The heap that real collections take, from files that the user brings.

use crate::{
    parent::{Running, Served},
    protocol::{Contender, Program},
    table::{beside, head, number, row, size},
};
use kube::core::{ApiResource, GroupVersionKind, TypeMeta};
use std::{fs, thread::sleep, time::Duration};

/// By then an informer has given back the buffer that its snapshot has grown.
const SETTLING_TIME: Duration = Duration::from_secs(20);
const CONTENDERS: [Contender; 3] =
    [Contender::Kube(Program::Reflector), Contender::Informer, Contender::DropIn(Program::Reflector)];

pub fn settled_heaps() {
    let folder = std::env::var_os("OBJECT_SAMPLES").expect("OBJECT_SAMPLES names a folder of *.jsonl files");
    let mut files: Vec<_> = fs::read_dir(folder).expect("a folder").map(|file| file.expect("a file").path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "jsonl"));
    files.sort();
    println!("Each heap is taken {SETTLING_TIME:?} after the sync. Files that mix several kinds are left out.\n");
    head(&[&["", "Objects", "JSON"][..], &CONTENDERS.map(Contender::name)].concat());
    for file in files {
        let text = fs::read_to_string(&file).expect("a file of text");
        let objects: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
        let Some(resource) = only_resource(&objects) else { continue };
        let served = Served::of(resource, &objects);
        let mut running = CONTENDERS.map(|contender| Running::start(contender, &served));
        running.iter_mut().for_each(|running| assert_eq!(running.after(0).objects, served.source.objects));
        sleep(SETTLING_TIME);
        let heaps = running.map(|mut running| running.after(0).heap);
        let collection = [number(served.source.objects), size(served.json_bytes)];
        let name = file.file_stem().unwrap_or_default().to_string_lossy();
        row(&name, &[&collection[..], &heaps.map(|heap| beside(size, heap, heaps[0]))].concat());
    }
    println!();
}

fn only_resource(objects: &[&str]) -> Option<ApiResource> {
    let mut types = objects.iter().map(|json| serde_json::from_str::<TypeMeta>(json).ok());
    let first = types.next()??;
    let kind = GroupVersionKind::try_from(&first).ok()?;
    types.all(|other| other.as_ref() == Some(&first)).then(|| ApiResource::from_gvk(&kind))
}
