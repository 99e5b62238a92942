// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The colour of each cable of a running fabric, and the marks of its errors.

use ib_fabric::topology::Cable;

use super::layout::{Point, SIZE};
use super::{escaped, label, Drawing};
use crate::show::Usage;

/// From little traffic to much. They differ in lightness too, for those who see no colours.
const SHADES: [&str; 5] = ["#fde725", "#5ec962", "#21918c", "#3b528b", "#440154"];
/// Each shade stands for this many times the traffic of the one before.
const STEP: u64 = 8;
const ERRORS: &str = "#e00030";

fn amount(bytes: u64) -> String {
    let power = bytes.max(1).ilog10().min(14) / 3;
    let unit = ["B", "kB", "MB", "GB", "TB"][power as usize];
    let number = bytes as f64 / 1000f64.powi(power as i32);
    format!("{number:.*} {unit}", usize::from(power > 0))
}

/// The most bytes of each shade.
fn bounds(most: u64) -> [u64; SHADES.len()] {
    std::array::from_fn(|shade| most / STEP.pow((SHADES.len() - 1 - shade) as u32))
}

fn cross([x, y]: Point) -> String {
    let style = format!(r#"stroke="{ERRORS}" stroke-width="3""#);
    format!(
        r#"<path d="M{:.1} {:.1}l12 12m0 -12l-12 12" {style}/>"#,
        x - 6.0,
        y - 6.0
    )
}

fn legend(bounds: &[u64], has_errors: bool) -> Vec<String> {
    let place = |index: usize| [SIZE[0] - 150.0, 24.0 + 18.0 * index as f64];
    let mut parts = Vec::new();
    for (index, (colour, &bound)) in SHADES.iter().zip(bounds).rev().enumerate() {
        let [x, y] = place(index);
        parts.push(format!(
            r#"<path d="M{x} {y}h24" stroke="{colour}" stroke-width="4"/>"#
        ));
        parts.push(label(
            [x + 30.0, y + 4.0],
            &format!("up to {}", amount(bound)),
            "",
        ));
    }
    if has_errors {
        let [x, y] = place(SHADES.len());
        parts.extend([
            cross([x + 12.0, y]),
            label([x + 30.0, y + 4.0], "errors", ""),
        ]);
    }
    parts
}

impl Drawing<'_> {
    fn middle(&self, cable: &Cable) -> Point {
        let [a, b] = cable.ends.map(|end| self.layout.points[end.device]);
        let straight = [0, 1].map(|axis| (a[axis] + b[axis]) / 2.0);
        let bend = self.bend(cable).unwrap_or(straight);
        [0, 1].map(|axis| (straight[axis] + bend[axis]) / 2.0)
    }

    fn tooltip(&self, cable: &Cable, Usage { bytes, errors }: Usage) -> String {
        let [a, b] = cable.ends.map(|end| escaped(&self.view.port_name(&end)));
        format!(
            "<title>{a} to {b}: {}, {errors} errors</title>",
            amount(bytes)
        )
    }

    /// Nothing, unless the fabric is up.
    pub(super) fn traffic(&self, is_drawn: impl Fn(&Cable) -> bool) -> Vec<String> {
        let cables = self.view.topology.cables().iter();
        let mut used = Vec::from_iter(cables.map(|cable| (cable, self.view.usage_of(cable))));
        // The busiest are drawn last, on top.
        used.sort_by_key(|(_, usage)| usage.bytes);
        let Some(most) = used
            .last()
            .map(|last| last.1.bytes)
            .filter(|&most| most > 0)
        else {
            return Vec::new();
        };
        let bounds = bounds(most);
        let mut parts = vec![r#"<g id="traffic" fill="none">"#.into()];
        for &(cable, usage) in used
            .iter()
            .filter(|(cable, usage)| usage.bytes > 0 && is_drawn(cable))
        {
            if !self.view.cuts.contains(&cable.ends[0]) {
                let shade = bounds.partition_point(|&bound| bound < usage.bytes);
                let (colour, width) = (SHADES[shade], 1.0 + 0.75 * shade as f64);
                let (curve, tooltip) = (self.curve(cable), self.tooltip(cable, usage));
                parts.push(format!(
                    r#"<path d="{curve}" stroke="{colour}" stroke-width="{width}">{tooltip}</path>"#
                ));
            }
        }
        parts.push(r#"</g><g id="errors">"#.into());
        used.retain(|(_, usage)| usage.errors > 0);
        for &(cable, usage) in &used {
            let ([x, y], tooltip) = (self.middle(cable), self.tooltip(cable, usage));
            let count = label(
                [x + 9.0, y + 4.0],
                &usage.errors.to_string(),
                &format!(r#"fill="{ERRORS}""#),
            );
            parts.push(format!("<g>{tooltip}{}{count}</g>", cross([x, y])));
        }
        parts.push("</g>".into());
        parts.extend(legend(&bounds, !used.is_empty()));
        parts
    }
}
