//! Does the work of the WDK's Inf2Cat: writes an unsigned version 2 catalog, which is a PKCS #7
//! certificate trust list of the package's hashes.

use anyhow::{Context, Result};
use jiff::Timestamp;
use object::read::pe::PeFile64;
use object::{LittleEndian, pe};
use sha1::Sha1;
use sha2::{Digest, Sha256};
use yasna::models::{ObjectIdentifier, TaggedDerValue};
use yasna::tags::{TAG_OCTETSTRING, TAG_SEQUENCE, TAG_UTCTIME};
use yasna::{PCBit, Tag, construct_der};

const SIGNED_DATA: &str = "1.2.840.113549.1.7.2";
const SHA256: &str = "2.16.840.1.101.3.4.2.1";
const INDIRECT_DATA: &str = "1.3.6.1.4.1.311.2.1.4";
const IMAGE_DATA: &str = "1.3.6.1.4.1.311.2.1.15";
const FLAT_DATA: &str = "1.3.6.1.4.1.311.2.1.25";
const TRUST_LIST: &str = "1.3.6.1.4.1.311.10.1";
const CATALOG_LIST: &str = "1.3.6.1.4.1.311.12.1.1";
const LIST_MEMBER_V2: &str = "1.3.6.1.4.1.311.12.1.3";
const NAME_VALUE: &str = "1.3.6.1.4.1.311.12.2.1";
const MEMBER_INFO_V2: &str = "1.3.6.1.4.1.311.12.2.3";

/// Windows 10 on x64, as `Inf2Cat /os:10_x64` names it for the catalog and for each member.
const CATALOG_OS: &str = "_v100_X64";
const MEMBER_OS: &str = "2:10.0";

type Der = Vec<u8>;

/// A file of the package.
pub struct Member<'a> {
    name: &'a str,
    is_image: bool,
    sha1: Vec<u8>,
    sha256: Vec<u8>,
}

impl<'a> Member<'a> {
    /// A file that is hashed whole.
    pub fn flat(name: &'a str, contents: &[u8]) -> Self {
        Self {
            name,
            is_image: false,
            sha1: Sha1::digest(contents).to_vec(),
            sha256: Sha256::digest(contents).to_vec(),
        }
    }

    /// A signed 64-bit image, which is hashed without the parts that signing changes.
    pub fn image(name: &'a str, contents: &[u8]) -> Result<Self> {
        let covered = authenticode_bytes(contents)
            .with_context(|| format!("{name} is not a signed image"))?;
        Ok(Self {
            is_image: true,
            ..Self::flat(name, &covered)
        })
    }

    /// Its two entries, each with the hash that Windows looks it up by.
    fn entries(&self) -> [(&[u8], Der); 2] {
        let nothing = |choice| value(Tag::context(choice), PCBit::Primitive, &[]);
        let no_link = explicit(2, &nothing(0));
        let (kind, subject) = if self.is_image {
            let flags = construct_der(|der| der.write_bitvec_bytes(&[0xa0], 3));
            (
                nothing(0),
                sequence(&[oid(IMAGE_DATA), sequence(&[flags, explicit(0, &no_link)])]),
            )
        } else {
            (nothing(2), sequence(&[oid(FLAT_DATA), no_link]))
        };
        let digest = sequence(&[algorithm(SHA256), octets(&self.sha256)]);
        let attributes = [
            attribute(MEMBER_INFO_V2, kind),
            attribute(NAME_VALUE, name_value("OSAttr", MEMBER_OS)),
            attribute(NAME_VALUE, name_value("File", self.name)),
            attribute(INDIRECT_DATA, sequence(&[subject, digest])),
        ];
        [
            (&self.sha1, &attributes[..3]),
            (&self.sha256, &attributes[..]),
        ]
        .map(|(hash, attributes)| (hash.as_slice(), sequence(&[octets(hash), set(attributes)])))
    }
}

/// All of an image but its checksum, its signature and the directory entry of the signature.
fn authenticode_bytes(image: &[u8]) -> Option<Vec<u8>> {
    let file = PeFile64::parse(image).ok()?;
    let checksum = &file.nt_headers().optional_header.check_sum;
    let entry = file.data_directory(pe::IMAGE_DIRECTORY_ENTRY_SECURITY)?;
    let offset = |field: &[u8]| image.element_offset(field.first()?);
    let checksum_at = offset(object::bytes_of(checksum))?;
    let entry_at = offset(object::bytes_of(entry))?;
    // This directory alone gives a position in the file, not an address.
    let signature_at = entry.virtual_address.get(LittleEndian) as usize;
    let parts = [
        image.get(..checksum_at)?,
        image.get(checksum_at + size_of_val(checksum)..entry_at)?,
        image.get(entry_at + size_of_val(entry)..signature_at)?,
    ];
    Some(parts.concat())
}

/// The catalog, ready to be signed.
pub fn encode(members: &[Member], hardware_ids: &[&str], time: Timestamp) -> Der {
    // Windows searches the entries by bisection.
    let mut entries: Vec<_> = members.iter().flat_map(Member::entries).collect();
    entries.sort();
    let entries: Vec<Der> = entries.into_iter().map(|(_, entry)| entry).collect();

    let mut properties = vec![name_value("OS", CATALOG_OS)];
    for (number, id) in (1..).zip(hardware_ids) {
        properties.push(name_value(&format!("HWID{number}"), &id.to_lowercase()));
    }
    let extensions: Vec<Der> = properties
        .iter()
        .map(|property| sequence(&[oid(NAME_VALUE), octets(property)]))
        .collect();

    let identifier = Sha256::digest(entries.concat());
    let time = time.strftime("%y%m%d%H%M%SZ").to_string();
    let list = sequence(&[
        sequence(&[oid(CATALOG_LIST)]),
        octets(&identifier[..16]),
        value(TAG_UTCTIME, PCBit::Primitive, time.as_bytes()),
        algorithm(LIST_MEMBER_V2),
        sequence(&entries),
        explicit(0, &sequence(&extensions)),
    ]);
    let content = sequence(&[oid(TRUST_LIST), explicit(0, &list)]);
    let signed_data = sequence(&[integer(1), set(&[]), content, set(&[])]);
    sequence(&[oid(SIGNED_DATA), explicit(0, &signed_data)])
}

fn name_value(name: &str, text: &str) -> Der {
    const AUTHENTICATED_TEXT: u32 = 0x1001_0001;
    let text: Vec<u8> = text
        .encode_utf16()
        .chain([0])
        .flat_map(u16::to_le_bytes)
        .collect();
    let name = construct_der(|der| der.write_bmp_string(name));
    sequence(&[name, integer(AUTHENTICATED_TEXT), octets(&text)])
}

fn attribute(kind: &str, content: Der) -> Der {
    sequence(&[oid(kind), set(&[content])])
}

fn algorithm(name: &str) -> Der {
    sequence(&[oid(name), construct_der(|der| der.write_null())])
}

fn oid(dotted: &str) -> Der {
    let oid: ObjectIdentifier = dotted.parse().expect("the constants above are well formed");
    construct_der(|der| der.write_oid(&oid))
}

fn integer(number: u32) -> Der {
    construct_der(|der| der.write_u32(number))
}

fn octets(bytes: &[u8]) -> Der {
    value(TAG_OCTETSTRING, PCBit::Primitive, bytes)
}

fn sequence(items: &[Der]) -> Der {
    value(TAG_SEQUENCE, PCBit::Constructed, &items.concat())
}

fn set(items: &[Der]) -> Der {
    construct_der(|der| {
        der.write_set_of(|set| items.iter().for_each(|item| set.next().write_der(item)))
    })
}

fn explicit(number: u64, content: &[u8]) -> Der {
    value(Tag::context(number), PCBit::Constructed, content)
}

fn value(tag: Tag, form: PCBit, content: &[u8]) -> Der {
    let value = TaggedDerValue::from_tag_pc_and_bytes(tag, form, content.to_vec());
    construct_der(|der| der.write_tagged_der(&value))
}
