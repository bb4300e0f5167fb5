//! The pieces of SVG that the map is made of.

use std::fmt::{self, Display, Formatter};

use super::layout::Frame;

/// The fill and the outline of a box.
pub(super) type Colours = (&'static str, &'static str);

pub(super) fn rectangle(
    f: &mut Formatter<'_>,
    Frame {
        x,
        y,
        width,
        height,
    }: Frame,
    (fill, stroke): Colours,
) -> fmt::Result {
    writeln!(
        f,
        r#"<rect x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}" rx="3" fill="{fill}" stroke="{stroke}"/>"#
    )
}

pub(super) type Point = (f32, f32);

/// A line from the first point to the last, bent towards the one between. It displays as a path.
pub(super) struct Curve(pub Point, pub Option<Point>, pub Point);

impl Curve {
    pub fn middle(&self) -> Point {
        let half = |a: Point, b: Point| ((a.0 + b.0) / 2.0, (a.1 + b.1) / 2.0);
        let straight = half(self.0, self.2);
        self.1.map_or(straight, |bend| half(straight, bend))
    }
}

impl Display for Curve {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(from, bend, to) = self;
        write!(f, "M{:.0} {:.0}", from.0, from.1)?;
        match bend {
            Some(bend) => write!(f, "Q{:.0} {:.0} {:.0} {:.0}", bend.0, bend.1, to.0, to.1),
            None => write!(f, "L{:.0} {:.0}", to.0, to.1),
        }
    }
}

/// The content of an element.
pub(super) struct Xml<'a>(pub &'a str);

impl Display for Xml<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(
            &self
                .0
                .replace('&', "&amp;")
                .replace('<', "&lt;")
                .replace('>', "&gt;"),
        )
    }
}
