//! The files of examples/, applied as a user would.

use super::Scenario;

impl Scenario {
    /// Applies the text of an example in this scenario's namespace and class.
    pub async fn apply_example(&self, example: &str) {
        let class = format!("ingressClassName: {}", self.name);
        let example = example.replace("ingressClassName: openstack", &class);
        let file = self.file("example.yaml", example);
        self.kubectl(&["apply", "-n", &self.name, "-f", &file])
            .await;
    }
}
