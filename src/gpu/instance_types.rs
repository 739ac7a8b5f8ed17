//! How many cards each EC2 instance type has. A compute node has no credentials to ask EC2.

pub fn cards(instance_type: &str) -> Option<u16> {
    let (family, size) = instance_type.split_once('.')?;
    let size = size.strip_suffix("large").unwrap_or(size);
    Some(match (family, size) {
        ("g4dn" | "g5" | "g6" | "g6e", "x" | "2x" | "4x" | "8x" | "16x")
        | ("g5g", "x" | "2x" | "4x" | "8x")
        | ("gr6", "4x" | "8x")
        | ("g6f" | "gr6f", _)
        | ("g7e", "2x" | "4x" | "8x")
        | ("p5", "4x")
        | ("trn1", "2x")
        | ("inf1", "x" | "2x")
        | ("inf2", "x" | "8x") => 1,
        ("g5g", "16x" | "metal") | ("g7e", "12x") => 2,
        ("g4dn", "12x")
        | ("g5" | "g6" | "g6e", "12x" | "24x")
        | ("g7e", "24x")
        | ("p6e-gb200", "36x")
        | ("inf1", "6x") => 4,
        ("inf2", "24x") => 6,
        ("g4dn", "metal")
        | ("g5" | "g6" | "g6e" | "g7e" | "p5" | "p5e" | "p5en" | "p6-b200" | "p6-b300", "48x")
        | ("p4d" | "p4de", "24x") => 8,
        ("inf2", "48x") => 12,
        ("trn1" | "trn1n", "32x") | ("trn2" | "trn2u", "48x") | ("inf1", "24x") => 16,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::cards;

    #[test]
    fn a_larger_size_can_have_fewer_cards() {
        let types = ["g5.12xlarge", "g5.16xlarge", "g6f.large", "g4dn.metal", "p5.4xlarge", "p5.96xlarge", "c5.large"];
        assert_eq!(types.map(cards), [Some(4), Some(1), Some(1), Some(8), Some(1), None, None]);
    }
}
