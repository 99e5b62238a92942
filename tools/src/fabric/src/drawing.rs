// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A fabric as SVG.

mod layout;
mod traffic;

use ib_fabric::topology::Cable;

use crate::show::View;
use layout::{Layout, Point, SIZE};

/// Beyond this many they would be a grey band.
const MOST_ADAPTERS: usize = 2000;
/// With more switches, only those on the route have their names beside them.
const MOST_NAMES: usize = 24;
const ROUTE: &str = "#d9480f";
const SWITCH: &str = "#1c4e80";

fn escaped(text: &str) -> String {
    let visible = text.replace(|c: char| c.is_control() || c > '\u{fffd}', " ");
    let pairs = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;")];
    pairs
        .iter()
        .fold(visible, |text, (from, to)| text.replace(from, to))
}

/// Text on a white halo, so that it can be read across cables.
fn label([x, y]: Point, text: &str, style: &str) -> String {
    let halo = r#"stroke="white" stroke-width="4" stroke-linejoin="round" aria-hidden="true""#;
    let text = escaped(text);
    let layer = |more| format!(r#"<text x="{x:.1}" y="{y:.1}" {style} {more}>{text}</text>"#);
    layer(halo) + &layer("")
}

struct Drawing<'a> {
    view: &'a View,
    layout: Layout,
}

impl Drawing<'_> {
    fn is_trunk(&self, cable: &Cable) -> bool {
        (cable.ends.iter()).all(|end| self.view.topology.is_switch(end.device))
    }

    fn curve(&self, cable: &Cable) -> String {
        let [[x1, y1], [x2, y2]] = cable.ends.map(|end| self.layout.points[end.device]);
        match self.bend(cable) {
            Some([x, y]) => format!("M{x1:.1} {y1:.1}Q{x:.1} {y:.1} {x2:.1} {y2:.1}"),
            None => format!("M{x1:.1} {y1:.1}L{x2:.1} {y2:.1}"),
        }
    }

    /// The control point of a cable that must pass round a switch.
    fn bend(&self, cable: &Cable) -> Option<Point> {
        let [[x1, y1], [x2, y2]] = cable.ends.map(|end| self.layout.points[end.device]);
        let is_between = |&[x, y]: &Point| {
            let is_in_line = ((x - x1) * (y2 - y1) - (y - y1) * (x2 - x1)).abs() < 1e-3;
            is_in_line && (x - x1) * (x - x2) + (y - y1) * (y - y2) < -1e-3
        };
        let switches = &self.layout.points[..self.view.topology.switch_count()];
        let may_hide = self.layout.has_rows || y1 == y2;
        // Among very many switches, a cable that passes over some does no harm.
        let can_search = switches.len() <= 1024 && self.is_trunk(cable);
        if !(may_hide && can_search && switches.iter().any(is_between)) {
            return None;
        }
        let bow = |length: f64| (0.16 * length.abs()).min(0.9 * self.layout.spacing);
        Some([
            (x1 + x2) / 2.0 - bow(y2 - y1),
            (y1 + y2) / 2.0 - bow(x2 - x1),
        ])
    }

    /// A path for each cable, so that the faint ones add up where they cross.
    fn cables(&self, id: &str, style: &str, is_chosen: impl Fn(&Cable) -> bool) -> String {
        let chosen = self
            .view
            .topology
            .cables()
            .iter()
            .filter(|cable| is_chosen(cable));
        let paths: Vec<_> = chosen
            .map(|cable| format!(r#"<path d="{}"/>"#, self.curve(cable)))
            .collect();
        format!(
            "<g id=\"{id}\" fill=\"none\" {style}>\n{}\n</g>",
            paths.join("\n")
        )
    }

    fn dot(&self, device: usize, radius: f64, colour: &str) -> String {
        let ([x, y], name) = (self.layout.points[device], escaped(self.view.name(device)));
        let shape = match self.view.topology.is_switch(device) {
            true => {
                let (x, y, side) = (x - radius, y - radius, 2.0 * radius);
                format!(r#"<rect x="{x:.1}" y="{y:.1}" width="{side:.1}" height="{side:.1}"/>"#)
            }
            false => format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="{radius:.1}"/>"#),
        };
        format!(r#"<g fill="{colour}"><title>{name}</title>{shape}</g>"#)
    }

    fn parts(&self) -> Vec<String> {
        let (view, topology) = (self.view, &self.view.topology);
        let (switches, adapters) = (topology.switch_count(), topology.adapter_count());
        let exits = view.route.as_ref().map_or(&[][..], |route| &route.exits);
        let is_on_route = |device| exits.iter().any(|exit| exit.device == device);
        let shows_adapters = adapters <= MOST_ADAPTERS;
        let opacity = (12.0 / (topology.cables().len() as f64).sqrt()).clamp(0.04, 0.8);

        let traffic = self.traffic(|cable| shows_adapters || self.is_trunk(cable));
        // The route shows on both sides of the traffic's colour.
        let route_width = if traffic.is_empty() { 3.5 } else { 8.0 };

        let mut parts = vec![
            self.cables(
                "cables",
                &format!(r##"stroke="#66788a" stroke-width="0.8" stroke-opacity="{opacity:.2}""##),
                |cable| {
                    (shows_adapters || self.is_trunk(cable)) && !view.cuts.contains(&cable.ends[0])
                },
            ),
            self.cables(
                "down",
                r#"stroke="black" stroke-width="2" stroke-dasharray="6 5""#,
                |cable| view.cuts.contains(&cable.ends[0]),
            ),
            self.cables(
                "route",
                &format!(r#"stroke="{ROUTE}" stroke-width="{route_width}""#),
                |cable| cable.ends.iter().any(|end| exits.contains(end)),
            ),
        ];
        parts.extend(traffic);
        let radius = (0.3 * self.layout.spacing).clamp(1.5, 9.0);
        let light = (switches..switches + adapters).filter(|_| shows_adapters);
        let light_radius = (400.0 / adapters as f64).clamp(0.8, 3.5);
        parts.extend(light.map(|device| self.dot(device, light_radius, "#8696a7")));
        parts.extend((0..switches).map(|device| self.dot(device, radius, SWITCH)));
        for device in (0..switches).filter(|&at| switches <= MOST_NAMES || is_on_route(at)) {
            let [x, y] = self.layout.points[device];
            let size = if is_on_route(device) {
                radius.max(5.0)
            } else {
                radius
            };
            parts.extend(is_on_route(device).then(|| self.dot(device, size, ROUTE)));
            parts.push(label(
                [x, y - size - 6.0],
                view.name(device),
                r#"text-anchor="middle""#,
            ));
        }
        for seat in &view.seats {
            let [x, y] = self.layout.points[seat.device];
            parts.push(self.dot(seat.device, 6.0, "#2b8a3e"));
            let style = r#"text-anchor="middle" font-weight="bold""#;
            parts.push(label([x, y + 21.0], &seat.name, style));
        }

        let cables = topology.cables().len();
        let hidden = if shows_adapters { "" } else { " (not drawn)" };
        let title = &view.title;
        let switches = switches - topology.router_count();
        let title =
            format!("{title}: {switches} switches, {adapters} adapters{hidden}, {cables} cables");
        parts.push(label([20.0, 30.0], &title, r#"font-size="18""#));
        parts.extend(view.route_text().map(|text| {
            let size = (1.7 * SIZE[0] / text.len() as f64).min(13.0);
            let style = format!(r#"fill="{ROUTE}" font-size="{size:.1}""#);
            label([20.0, SIZE[1] - 14.0], &text, &style)
        }));
        parts
    }
}

pub fn svg(view: &View) -> String {
    let layout = Layout::new(&view.topology);
    let (parts, [width, height]) = (Drawing { view, layout }.parts().join("\n"), SIZE);
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13">
<rect width="{width}" height="{height}" fill="white"/>
{parts}
</svg>
"#
    )
}
