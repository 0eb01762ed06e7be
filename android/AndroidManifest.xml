<?xml version="1.0" encoding="utf-8"?>
<manifest xmlns:android="http://schemas.android.com/apk/res/android" package="hexcast.library">
  <uses-sdk android:minSdkVersion="30" />
  <application>
    <!-- FastRPC, the way to the NPU. Without it QNN fails with 14001. Other phones lack it, and use the CPU. -->
    <uses-native-library android:name="libcdsprpc.so" android:required="false" />
  </application>
</manifest>
