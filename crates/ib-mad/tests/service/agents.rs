//! Registration, routing, timeouts and retries.

use ib_mad::capability::IS_SM;

use super::*;

const OTHER: Owner = Owner(8);

#[test]
fn a_method_has_one_owner() {
    let mut node = Node::new(&[method::GET, method::SET]);
    let service = &mut node.service;
    let taken = service.register(OTHER, &administration(&[method::SET, method::DELETE]));
    assert!(matches!(taken, Err(Error::InUse(_))));
    let deleter = service.register(OTHER, &administration(&[method::DELETE]));
    let older = Registration {
        class_version: 1,
        ..administration(&[method::GET])
    };
    service.register(OTHER, &older).unwrap();

    node.receive(&sa(method::DELETE, 1));
    node.receive(&sa(method::GET, 2));
    assert_eq!(
        node.service.next_event(OTHER).map(|it| it.agent),
        deleter.ok()
    );
    assert_eq!(node.event().unwrap().message.mad().tid(), 2);
    assert!(node.service.unregister(OTHER, node.agent).is_err());
    node.service.close(OWNER);
    (node
        .service
        .register(OTHER, &administration(&[method::SET])))
    .unwrap();
}

#[test]
fn vendors_are_told_apart_by_oui() {
    let mut service = Service::new(1);
    let vendor = |oui| Registration {
        class: 0x32,
        class_version: 1,
        oui,
        methods: 1 << method::GET,
        ..Registration::default()
    };
    let agents: Vec<_> = (1..=8)
        .map(|oui| service.register(OWNER, &vendor(oui)).unwrap())
        .collect();
    assert!(matches!(
        service.register(OWNER, &vendor(9)),
        Err(Error::Limit(_))
    ));
    let mut mad = Mad::get(0x32, 1, 0, 1);
    mad.0[39] = 3;
    service.receive(&mad, &Address::gsi(PEER), ms(0));
    assert_eq!(service.next_event(OWNER).unwrap().agent, agents[2]);

    for (class, class_version, rmpp) in [
        (0x32, 1, false),
        (0x50, 1, false),
        (4, 0x83, false),
        (4, 1, true),
    ] {
        let wanted = Registration {
            class,
            class_version,
            rmpp,
            ..Registration::default()
        };
        assert!(matches!(
            service.register(OWNER, &wanted),
            Err(Error::Invalid(_))
        ));
    }
}

#[test]
fn is_sm_has_one_holder_and_other_bits_are_shared() {
    let mut service = Service::new(1);
    service.set_capabilities(OWNER, IS_SM | 1 << 16).unwrap();
    assert!(matches!(
        service.set_capabilities(OTHER, IS_SM),
        Err(Error::InUse(_))
    ));
    service.set_capabilities(OTHER, 1 << 16).unwrap();
    service.close(OWNER);
    assert_eq!(service.capabilities(), 1 << 16);
    service.set_capabilities(OTHER, IS_SM).unwrap();
}

#[test]
fn a_get_without_an_owner_is_refused_and_a_send_is_dropped() {
    let mut node = Node::new(&[]);
    assert_eq!(node.receive(&sa(method::SEND, 1)), Arrival::Unclaimed);
    assert_eq!(node.receive(&sa(method::SET, 2)), Arrival::Unclaimed);
    let [refusal] = &node.packets()[..] else {
        panic!()
    };
    assert_eq!(
        (refusal.method(), refusal.status(), refusal.tid()),
        (0x81, 0x000c, 2)
    );
}

#[test]
fn equal_transaction_ids_of_two_agents_stay_apart() {
    let mut node = Node::new(&[]);
    let other = node
        .service
        .register(OTHER, &Registration::default())
        .unwrap();
    let request = sa(method::GET, 0xffff_ffff_0000_0005);
    let ours = node.send(&request.0, 100, 0).unwrap();
    assert!(matches!(
        node.send(&request.0, 100, 0),
        Err(Error::Invalid(_))
    ));
    let options = SendOptions {
        timeout_ms: 100,
        ..SendOptions::default()
    };
    let message = Message::new(&request.0).unwrap();
    let theirs = node
        .service
        .send(OTHER, other, &Address::gsi(PEER), message, options)
        .unwrap();
    assert_eq!(ours, u64::from(node.agent.0) << 32 | 5);
    assert_eq!(
        node.packets().iter().map(Mad::tid).collect::<Vec<_>>(),
        [ours, theirs]
    );

    node.receive(&sa(method::GET_RESP, theirs));
    assert_eq!(node.service.next_woken(), Some(OTHER));
    assert_eq!((node.service.next_woken(), node.outcome()), (None, None));
    assert_eq!(
        node.receive(&sa(method::GET_RESP, theirs)),
        Arrival::Unclaimed
    );
    node.receive(&sa(method::GET_RESP, ours));
    assert_eq!(
        node.event().map(|it| (it.outcome, it.id)),
        Some((Outcome::Response, 42))
    );
    assert_eq!(node.service.next_deadline(), None);
}

#[test]
fn a_raw_poster_gets_every_response_with_its_prefix() {
    let mut node = Node::new(&[]);
    let wanted = Registration {
        all_responses: true,
        ..Registration::default()
    };
    let raw = node.service.register(OWNER, &wanted).unwrap();
    node.receive(&sa(method::GET_RESP, u64::from(node.agent.0) << 32));
    node.receive(&sa(method::GET_RESP, u64::from(raw.0) << 32));
    assert_eq!(
        node.event().map(|it| (it.agent, it.outcome)),
        Some((raw, Outcome::Received))
    );
    assert_eq!(node.outcome(), None);
}

#[test]
fn each_try_has_the_whole_timeout_from_when_it_leaves() {
    let mut node = Node::new(&[]);
    node.send(&sa(method::GET, 1).0[..56], 30, 2).unwrap();
    assert_eq!(node.service.next_deadline(), None);
    node.advance(ms(5));
    let first = node.packets();
    for end in [35, 65, 95] {
        assert_eq!(node.service.next_deadline(), Some(ms(end)));
        node.advance(ms(end) - Duration::from_nanos(1));
        assert_eq!((node.packets().len(), node.outcome()), (0, None));
        node.advance(ms(end));
        assert_eq!(node.packets(), if end < 95 { &first[..] } else { &[] });
    }
    let event = node.event().unwrap();
    assert_eq!(
        (event.outcome, event.message.mad()),
        (Outcome::TimedOut, &first[0])
    );
}

#[test]
fn a_response_must_come_to_the_lid_that_asked() {
    let mut node = Node::new(&[]);
    node.service.set_lmc(2);
    let response = sa(
        method::GET_RESP,
        node.send(&sa(method::GET, 1).0, 30, 0).unwrap(),
    );
    node.packets();
    let from = |path_bits| Address {
        path_bits,
        ..Address::gsi(Lid(77))
    };
    assert_eq!(
        node.service.receive(&response, &from(1), ms(0)),
        Arrival::Unclaimed
    );
    let global = Address {
        route: Some(Default::default()),
        ..from(0)
    };
    assert_eq!(
        node.service.receive(&response, &global, ms(0)),
        Arrival::Unclaimed
    );
    assert_eq!(
        node.service.receive(&response, &from(4), ms(0)),
        Arrival::Accepted
    );
}

#[test]
fn failures_end_each_send_once() {
    let mut node = Node::new(&[]);
    for timeout in [0, 100] {
        let tid = node.send(&sa(method::GET, 1).0, timeout, 3).unwrap();
        let packet = node
            .service
            .next_packet(Path::Gsi, ms(0), &mut Mad::default());
        node.service
            .packet_failed(packet.unwrap().origin.unwrap(), Some(4));
        let event = node.event().unwrap();
        assert_eq!(
            (event.outcome, event.id, event.message.mad().tid()),
            (Outcome::Failed(4), 42, tid)
        );
    }
    node.send(&sa(method::GET, 1).0, 100, 0).unwrap();
    let posted = node
        .service
        .next_packet(Path::Gsi, ms(0), &mut Mad::default());
    node.send(&sa(method::GET, 2).0, 0, 0).unwrap();
    node.service.stop();
    node.service
        .packet_failed(posted.unwrap().origin.unwrap(), None);
    let stopped = Some(Outcome::Stopped);
    assert_eq!([(); 3].map(|()| node.outcome()), [stopped, stopped, None]);
    assert_eq!(
        (node.packets().len(), node.service.next_deadline()),
        (0, None)
    );
}

#[test]
fn a_last_mad_outlives_its_agent() {
    let mut node = Node::new(&[]);
    node.send(&sa(method::GET, 1).0, 100, 0).unwrap();
    node.send(&sa(method::GET_RESP, 2).0, 0, 0).unwrap();
    node.service.close(OWNER);
    assert_eq!(node.packets(), [sa(method::GET_RESP, 2)]);
}
