//! What many tests end with.

use std::collections::BTreeSet;

use super::Lab;

impl Lab {
    /// These instances, and no others, were terminated through the API.
    #[track_caller]
    pub fn assert_terminated(&self, instances: &[String]) {
        let expected = BTreeSet::from_iter(instances.iter().cloned());
        assert_eq!(BTreeSet::from_iter(self.ec2.terminated()), expected, "terminated instances");
    }

    #[track_caller]
    pub fn assert_takes_a_job(&self, hostlist: &str) {
        self.finish_job(&self.start_job(hostlist));
    }

    /// Nothing has been terminated so far, and yet the daemon has not simply given up: when this static
    /// node breaks now, it alone is replaced. Its instance still runs, so every safety rule has a say.
    #[track_caller]
    pub fn assert_only_a_new_fault_is_repaired(&self, node: &str) {
        self.assert_terminated(&[]);
        let (old, mut launched) = (self.machines.instance_of(node).unwrap(), self.ec2.launched());

        self.slurm.update(node, &["state=down", "reason=Bad memory module"]);
        launched.push(self.wait_replaced(node, &old));
        self.wait_cycles(2);

        self.assert_terminated(&[old]);
        assert_eq!(self.ec2.launched(), launched);
    }
}
