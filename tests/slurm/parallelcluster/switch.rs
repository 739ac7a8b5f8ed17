//! `clustermgtd`, then nodewarden, then `clustermgtd` again, with moto as DynamoDB and Route 53.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::TcpStream;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::head::{self, ALARMS, CLUSTER, FLEET_CONFIG, HEARTBEAT, Head, Manager, alarms};
use crate::harness::{Boot, Daemon, Finished, LAB, Lab, read, run, write_script};

const MOTO: [(&str, &str); 2] =
    [("AWS_ENDPOINT_URL_DYNAMODB", "http://127.0.0.1:5000"), ("AWS_ENDPOINT_URL_ROUTE_53", "http://127.0.0.1:5000")];
const DOMAIN: &str = "lab.pcluster.";

on_slurm!(a_cluster_goes_there_and_back_and_loses_no_instance, [v26_05]);
fn a_cluster_goes_there_and_back_and_loses_no_instance(lab: &Lab) {
    let zone = start_moto(lab);
    let dns = format!("hosted_zone = {zone}\ndns_domain = {DOMAIN}\n");
    let mapping = json!({"gpu": "gpu-st-g5-[1-4],gpu-dy-g5-[1-8]", "cpu": "cpu-dy-c5-[1-8]"});
    let head = Head::lay_out(lab, mapping, &format!("{dns}worker_pool_size = 2\n"), "");
    let old = head.launch("gpu-st-g5-[1-4]", 3600.0);
    lab.wait_in_service("gpu-st-g5-[1-4]");
    let job = lab.start_job("gpu-st-g5-3");

    // clustermgtd replaces a dead node, and that instance is still booting at the switch.
    head.start(Manager::Clustermgtd, &MOTO);
    lab.machines.boot("gpu-st-g5-1", Boot::Never);
    lab.ec2.kill(&old[0]);
    lab.wait("clustermgtd has bound a new instance", || lab.slurm.node("gpu-st-g5-1").addr.starts_with("127.128."));
    head.wait_loops(0);
    let (their_alarms, their_heartbeat) = (alarms(""), read(HEARTBEAT));
    watch_beside_it(lab, &head);

    head.switch_to(Manager::Nodewarden);
    let switched = alarms("").len();
    lab.daemon.cli(&["check-switch-back"]).expect(1, &["gpu-st-g5-1  at once"]);
    lab.machines.boot("gpu-st-g5-1", Boot::Normal);
    lab.wait("the instance that clustermgtd launched is in service", || {
        head.finish_boots();
        lab.slurm.node("gpu-st-g5-1").in_service()
    });
    assert_eq!(lab.ec2.launched(), [lab.machines.instance_of("gpu-st-g5-1").unwrap()]);
    assert_eq!(shape_of_text(&read(HEARTBEAT)), shape_of_text(&their_heartbeat));

    lab.ec2.kill(&old[1]);
    let new = lab.wait_replaced("gpu-st-g5-2", &old[1]);
    assert_records(lab, &zone, "gpu-st-g5-2", &new);
    let dynamic = resume_a_node(lab, &dns);
    assert_same_shapes(&their_alarms, &alarms("")[switched..]);
    assert_eq!(lab.daemon.log().matches("have no effect here: worker_pool_size\n").count(), 1);

    lab.slurm.update("gpu-st-g5-4", &["state=drain", "reason=checking a cable"]);
    lab.daemon.cli(&["check-switch-back"]).expect(1, &["gpu-st-g5-4", "checking a cable"]);
    lab.slurm.update("gpu-st-g5-4", &["state=undrain"]);
    lab.daemon.cli(&["check-switch-back"]).expect(0, &[]);

    // Slurm erased the ids of the new instances when their slurmd, started without one, registered.
    assert!(run("scontrol", &["show", "node", "gpu-st-g5-2"]).contains(&format!("InstanceId={new}")));
    let running = lab.ec2.running();
    head.switch_to(Manager::Clustermgtd);
    head.wait_loops(0);
    assert_eq!((lab.ec2.running(), running.len()), (running.clone(), 5));
    assert!(running.contains(&new) && running.contains(&dynamic));
    lab.assert_terminated(&[]);
    lab.finish_job(&job);

    // It is in charge again, even of what we launched.
    lab.slurm.update("gpu-st-g5-2", &["state=down", "reason=broken"]);
    lab.wait_terminated(&new);
}

/// The other daemon is paused, so that any change to its files would be ours.
fn watch_beside_it(lab: &Lab, head: &Head) {
    let dry_run = || lab.daemon.cli(&["run", "--dry-run", "--once"]);
    let as_admin = |command| {
        let mut sudo = Command::new("sudo");
        sudo.args(["--preserve-env", "-u", "pcluster-admin", "/usr/local/bin/nodewarden", command]);
        Finished::from(sudo.output().unwrap())
    };
    as_admin("check-config").expect(0, &["gpu-st-g5-[1-4]", "no effect here: worker_pool_size"]);
    as_admin("doctor").expect(0, &["heartbeat folder"]);
    assert!(!dry_run().expect(0, &[]).stderr.contains("would terminate"));

    head.supervisorctl(&["signal", "STOP", "clustermgtd"]);
    let everything = || {
        let files =
            run("find", &["/var/log/parallelcluster", "/opt/slurm/etc", Daemon::STATE_DIR, "-printf", "%p %T@\n"]);
        (files, read(HEARTBEAT), read(ALARMS), lab.daemon.updates(), lab.ec2.running())
    };
    lab.slurm.update("gpu-st-g5-4", &["state=fail", "reason=Action:Replace"]);
    let before = everything();
    dry_run().expect(0, &["would terminate gpu-st-g5-4"]);
    assert_eq!(everything(), before);
    lab.slurm.update("gpu-st-g5-4", &["state=resume"]);
    head.supervisorctl(&["signal", "CONT", "clustermgtd"]);
}

/// Slurm's programs run in a chroot without Python, so the hook leaves its request for us to pass on.
fn resume_a_node(lab: &Lab, dns: &str) -> String {
    let conf = format!("[slurm_resume]\n{CLUSTER}{dns}clustermgtd_heartbeat_file_path = {HEARTBEAT}\n");
    fs::write("/etc/parallelcluster/slurm_plugin/parallelcluster_slurm_resume.conf", conf).unwrap();
    write_script(&format!("{LAB}/hooks/resume"), r#"cat "$SLURM_RESUME_FILE" >$LAB/resume.json; echo $1 >$LAB/resume"#);
    lab.slurm.submit("-p cpu -w cpu-dy-c5-1", "true");
    lab.wait("Slurm asks for the node", || read(&format!("{LAB}/resume")) == "cpu-dy-c5-1\n");

    // slurm_resume 3.16.1 fails on two keys that Slurm 26.05 has added.
    let mut request: Value = serde_json::from_str(&read(&format!("{LAB}/resume.json"))).unwrap();
    request["jobs"][0].as_object_mut().unwrap().retain(|key, _| key != "exclusive" && key != "priority");
    fs::write(format!("{LAB}/resume.json"), request.to_string()).unwrap();

    let mut resume = Command::new("slurm_resume");
    resume.arg("cpu-dy-c5-1").env("SLURM_RESUME_FILE", format!("{LAB}/resume.json")).envs(MOTO);
    Finished::from(resume.output().unwrap()).expect(0, &[]);
    println!("{}", read("/var/log/parallelcluster/slurm_resume.log"));
    let ready = lab.wait_for("the dynamic node is adopted", || {
        lab.daemon.events("node_ready").into_iter().find(|event| event["node"] == "cpu-dy-c5-1")
    });
    assert_eq!(ready["instance_id"], *lab.ec2.launched().last().unwrap());
    ready["instance_id"].as_str().unwrap().to_owned()
}

on_slurm!(
    both_daemons_send_the_same_launch_overrides,
    [v26_05],
    "NodeName=q-st-c5-1 State=CLOUD",
    "PartitionName=q Nodes=q-st-c5-1"
);
fn both_daemons_send_the_same_launch_overrides(lab: &Lab) {
    let head = Head::lay_out(lab, json!({"gpu": "gpu-st-g5-[1-4]", "q": "q-st-c5-1"}), "", "");
    let by_run =
        json!({"Api": "run-instances", "CapacityType": "on-demand", "Instances": [{"InstanceType": "g5.xlarge"}]});
    let by_fleet = json!({"Api": "create-fleet", "CapacityType": "spot", "AllocationStrategy": "capacity-optimized",
        "Instances": [{"InstanceType": "c5.large"}], "Networking": {"SubnetIds": ["subnet-1"]}});
    head::replace(FLEET_CONFIG, json!({"gpu": {"g5": by_run}, "q": {"c5": by_fleet}}));
    let tags = json!([{"ResourceType": "volume", "Tags": [{"Key": "a b", "Value": "c&d=é"}]}]);
    let card = json!({"DeviceIndex": 0, "Groups": ["sg-1"], "PrivateIpAddresses": [{"Primary": true}]});
    let run = json!({"TagSpecifications": tags, "NetworkInterfaces": [card], "UserData": "#!/bin/sh",
        "BlockDeviceMappings": [{"DeviceName": "/dev/sdb", "Ebs": {"VolumeSize": 9}}],
        "CapacityReservationSpecification": {"CapacityReservationPreference": "none"}});
    let template = json!({"LaunchTemplateName": "other", "Version": "3"});
    let choice = json!({"InstanceRequirements": {"VCpuCount": {"Min": 2}, "MemoryMiB": {"Min": 1}, "CpuManufacturers": ["amd"]}});
    let fleet = json!({"TagSpecifications": tags, "SpotOptions": {"AllocationStrategy": "diversified"},
        "LaunchTemplateConfigs": [{"LaunchTemplateSpecification": template, "Overrides": [choice]}]});
    head::replace("/opt/slurm/etc/pcluster/run_instances_overrides.json", json!({"gpu": {"g5": run}}));
    head::replace("/opt/slurm/etc/pcluster/create_fleet_overrides.json", json!({"q": {"c5": fleet}}));
    let last_requests = || {
        ["RunInstances", "CreateFleet"].map(|action| {
            let mut params = lab.ec2.calls(action).pop().expect(action).params;
            let token = params.remove("ClientToken").unwrap_or_default();
            (token.to_string().contains("nodewarden"), params)
        })
    };
    // Refused, so that the second daemon has the same nodes to launch.
    for action in ["RunInstances", "CreateFleet"] {
        lab.ec2.fault(json!({"action": action, "error": "VcpuLimitExceeded", "permanent": true}));
    }

    head.start(Manager::Clustermgtd, &[]);
    let theirs = last_requests();
    head.switch_to(Manager::Nodewarden);
    let ours = lab.wait_for("nodewarden has asked", || Some(last_requests()).filter(|sent| sent[0].0 && sent[1].0));
    assert_eq!(ours.map(|(_, params)| params), theirs.map(|(_, params)| params));
}

on_slurm!(a_node_gets_its_address_only_after_its_records, [v24_11]);
fn a_node_gets_its_address_only_after_its_records(lab: &Lab) {
    start_moto(lab);
    let head = Head::lay_out(lab, json!({"gpu": "gpu-st-g5-[1-4]"}), "hosted_zone = ZNONE\ndns_domain = x.\n", "");
    head.start(Manager::Nodewarden, &MOTO);

    lab.wait_log(&["cannot bind gpu-st-g5-1", "route53:ChangeResourceRecordSets", "NoSuchHostedZone"]);
    assert_eq!(aws("dynamodb.scan(TableName='parallelcluster-slurm-lab')")["Count"], 4);
    assert!(lab.slurm.nodes("gpu-st-g5-[1-4]").iter().all(|node| node.addr == node.name));

    let zone = make_zone("second");
    head::replace(head::CONF, read(head::CONF).replace("ZNONE", &zone).replace("= x.", &format!("= {DOMAIN}")));
    lab.wait_in_service("gpu-st-g5-[1-4]");
    assert_records(lab, &zone, "gpu-st-g5-4", &lab.machines.instance_of("gpu-st-g5-4").unwrap());
    assert_eq!(lab.ec2.launched().len(), 4);
}

/// Returns the id of the cluster's hosted zone.
#[expect(clippy::zombie_processes, reason = "it ends with the namespace")]
fn start_moto(lab: &Lab) -> String {
    Command::new("moto_server").args(["-H", "127.0.0.1"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    lab.wait("moto listens", || TcpStream::connect("127.0.0.1:5000").is_ok());
    aws("dynamodb.create_table(TableName='parallelcluster-slurm-lab', BillingMode='PAY_PER_REQUEST',
        KeySchema=[dict(AttributeName='Id', KeyType='HASH')],
        AttributeDefinitions=[dict(AttributeName=key, AttributeType='S') for key in ('Id', 'InstanceId')],
        GlobalSecondaryIndexes=[dict(IndexName='InstanceId', Projection=dict(ProjectionType='ALL'),
            KeySchema=[dict(AttributeName='InstanceId', KeyType='HASH')])])");
    make_zone("first")
}

fn make_zone(reference: &str) -> String {
    let zone = aws(&format!("route53.create_hosted_zone(Name='{DOMAIN}', CallerReference='{reference}')"));
    zone["HostedZone"]["Id"].as_str().unwrap().trim_start_matches("/hostedzone/").to_owned()
}

/// The reply to one boto3 call.
fn aws(call: &str) -> Value {
    let service = call.split('.').next().unwrap();
    let client = format!("{service} = boto3.client('{service}', 'us-east-1', endpoint_url='{}')", MOTO[0].1);
    let program = format!("import boto3, json\n{client}\nprint(json.dumps({call}, default=str))");
    serde_json::from_str(&run("python3", &["-c", &program])).unwrap()
}

/// Looks the node up as a booting instance does, and its address as other nodes do.
#[track_caller]
fn assert_records(lab: &Lab, zone: &str, node: &str, instance: &str) {
    let found = aws(&format!(
        "dynamodb.query(TableName='parallelcluster-slurm-lab', IndexName='InstanceId',
            KeyConditionExpression='InstanceId = :id', ExpressionAttributeValues={{':id': dict(S='{instance}')}})"
    ));
    let item = json!({"Id": {"S": node}, "InstanceId": {"S": instance},
        "HeadNodePrivateIp": {"S": "127.0.0.1"}, "HeadNodeHostname": {"S": "head"}});
    assert_eq!(found["Items"], json!([item]));

    let address = json!([{"Value": lab.slurm.node(node).addr}]);
    let record = json!({"Name": format!("{node}.{DOMAIN}"), "Type": "A", "TTL": 120, "ResourceRecords": address});
    let records = aws(&format!("route53.list_resource_record_sets(HostedZoneId='{zone}')"));
    assert!(records["ResourceRecordSets"].as_array().unwrap().contains(&record), "{records:#}");
    // The instance takes its node's name, so EC2's name for it would be wrong.
    assert!(!lab.daemon.updates().iter().any(|update| update.contains("nodehostname=ip-")));
}

/// For each type of event that `clustermgtd` wrote: the same keys, and values of the same form.
#[track_caller]
fn assert_same_shapes(theirs: &[Value], ours: &[Value]) {
    let shapes = |events: &[Value]| -> BTreeMap<String, BTreeSet<String>> {
        events.iter().map(|event| (event["event-type"].to_string(), shape("", event))).collect()
    };
    let mut theirs = shapes(theirs);
    // Of the longest idle node's instance we give only the id and the address.
    let left_out = |key: &String| key.contains(".instance.hostname") || key.contains(".instance.launch-time");
    theirs.values_mut().for_each(|keys| keys.retain(|key| !left_out(key)));
    assert_eq!(theirs.len(), 3, "{theirs:#?}");
    assert_eq!(shapes(ours), theirs);
}

fn shape(path: &str, value: &Value) -> BTreeSet<String> {
    let form = match value {
        Value::Object(fields) => {
            return fields.iter().flat_map(|(key, it)| shape(&format!("{path}.{key}"), it)).collect();
        }
        Value::Array(items) => return items.iter().flat_map(|it| shape(&format!("{path}[]"), it)).collect(),
        Value::String(text) if path.contains("time") => shape_of_text(text),
        Value::String(text) if !path.contains("detail") && path != ".message" => text.clone(),
        Value::String(_) => "text".into(),
        Value::Number(_) => "number".into(),
        other => other.to_string(),
    };
    [format!("{path}: {form}")].into()
}

fn shape_of_text(text: &str) -> String {
    text.replace(|c: char| c.is_ascii_digit(), "0")
}
