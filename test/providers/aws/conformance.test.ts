import { describeConformance } from '../conformance.ts';
import { createFakeGroup, createFakeNodeGroups } from './fake-aws.ts';

describeConformance('aws with a launch template', () => createFakeGroup());
describeConformance('aws with a launch configuration', () => createFakeGroup({ LaunchConfigurationName: 'first' }));
describeConformance('eks', () => createFakeNodeGroups());
