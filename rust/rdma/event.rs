// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Asynchronous events.

c_enum! {
    /// Something that happened to a device, a port, a CQ, a QP or an SRQ.
    Event {
        CqErr = ib_event_type_IB_EVENT_CQ_ERR,
        QpFatal = ib_event_type_IB_EVENT_QP_FATAL,
        QpReqErr = ib_event_type_IB_EVENT_QP_REQ_ERR,
        QpAccessErr = ib_event_type_IB_EVENT_QP_ACCESS_ERR,
        CommEst = ib_event_type_IB_EVENT_COMM_EST,
        SqDrained = ib_event_type_IB_EVENT_SQ_DRAINED,
        PathMig = ib_event_type_IB_EVENT_PATH_MIG,
        PathMigErr = ib_event_type_IB_EVENT_PATH_MIG_ERR,
        DeviceFatal = ib_event_type_IB_EVENT_DEVICE_FATAL,
        PortActive = ib_event_type_IB_EVENT_PORT_ACTIVE,
        PortErr = ib_event_type_IB_EVENT_PORT_ERR,
        LidChange = ib_event_type_IB_EVENT_LID_CHANGE,
        PkeyChange = ib_event_type_IB_EVENT_PKEY_CHANGE,
        SmChange = ib_event_type_IB_EVENT_SM_CHANGE,
        SrqErr = ib_event_type_IB_EVENT_SRQ_ERR,
        SrqLimitReached = ib_event_type_IB_EVENT_SRQ_LIMIT_REACHED,
        QpLastWqeReached = ib_event_type_IB_EVENT_QP_LAST_WQE_REACHED,
        ClientReregister = ib_event_type_IB_EVENT_CLIENT_REREGISTER,
        GidChange = ib_event_type_IB_EVENT_GID_CHANGE,
        DeviceSpeedChange = ib_event_type_IB_EVENT_DEVICE_SPEED_CHANGE,
    }
}
